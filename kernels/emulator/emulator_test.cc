// That the emulator catches the mistakes it is there for. kernels/cuda tests what it computes.
#include "kernels/emulator/emulator.h"

#include <cuda_runtime_api.h>

#include "absl/strings/str_cat.h"
#include "kernels/emulator/machine.h"
#include "models/base/testing.h"

extern "C" const char understory_ptx[] = "";  // NOLINT(readability-identifier-naming)

namespace understory::emulator {
namespace {

// Runs one block of 64 threads, and returns the 64 words at `%address`. A thread's own is at
// `%own`.
std::vector<uint32_t> RunBlock(std::string_view body, bool backwards = false) {
  const std::string ptx = absl::StrCat(R"(.entry test(.param .u64 data)
{
    .reg .b64 %address, %own;
    .reg .b32 %r<4>;
    .reg .pred %p;
    .shared .align 4 .b8 word[4];
    ld.param.u64 %address, [data];
    mul.wide.u32 %own, %tid.x, 4;
    add.s64 %own, %own, %address;
    setp.eq.u32 %p, %tid.x, 0;
  )",
                                       body, "\nret;\n\n}");
  const Kernel kernel = Kernel::Parse(ptx, "test");
  const uint64_t address = Allocate(256);
  Run({&kernel, 1, 64, 0, std::string(reinterpret_cast<const char*>(&address), 8), backwards});
  const auto* words = reinterpret_cast<const uint32_t*>(Locate(address, 256));
  std::vector<uint32_t> copy(words, words + 64);
  Free(address);
  return copy;
}

TEST(Emulator, StopsAtWhatItDoesNotKnow) {
  EXPECT_DEATH(RunBlock("tanh.approx.f32 %r0, %r1;"), "does not know an instruction: tanh");
  EXPECT_DEATH(RunBlock("add.rn.ftz.f32 %r0, %r1, %r1;"), "does not know an instruction");
  EXPECT_DEATH(RunBlock("mov.u32 %r0, %clock;"), "does not know an operand");
}

TEST(Emulator, ChecksEveryAccess) {
  EXPECT_EQ(RunBlock("st.global.u32 [%own], %tid.x;")[63], 63);
  EXPECT_DEATH(RunBlock("st.global.u32 [%own+4], 1;"), "outside the GPU's memory");
  EXPECT_DEATH(RunBlock("ld.global.u32 %r0, [%own+-4];"), "outside the GPU's memory");
  EXPECT_DEATH(RunBlock("ld.shared.u32 %r0, [word+4];"), "outside the GPU's memory");
  EXPECT_DEATH(RunBlock("ld.global.u32 %r0, [%address+2];"), "not aligned");
}

TEST(Emulator, ShowsAMissingBarrier) {
  const auto last_word = [](std::string_view barrier) {
    return RunBlock(absl::StrCat("@%p st.shared.u32 [word], 7;", barrier,
                                 "ld.shared.u32 %r0, [word]; st.global.u32 [%own], %r0;"),
                    true)[63];
  };
  EXPECT_EQ(last_word("bar.sync 0;"), 7);
  EXPECT_NE(last_word(""), 7);
  EXPECT_DEATH(RunBlock("@%p bar.sync 0;"), "only some lanes reach a barrier");
}

TEST(Emulator, QueuedWorkWaitsForItsStream) {
  void* device = nullptr;
  void* pinned = nullptr;
  const double sent = 7;
  ASSERT_EQ(cudaMalloc(&device, 8), cudaSuccess);
  ASSERT_EQ(cudaMallocHost(&pinned, 8), cudaSuccess);
  cudaMemcpyAsync(device, &sent, 8, cudaMemcpyDefault, cudaStreamPerThread);
  cudaMemcpyAsync(pinned, device, 8, cudaMemcpyDefault, cudaStreamPerThread);
  EXPECT_NE(*static_cast<double*>(pinned), 7);
  cudaStreamSynchronize(cudaStreamPerThread);
  EXPECT_EQ(*static_cast<double*>(pinned), 7);
  cudaFree(device);
  cudaFreeHost(pinned);
}

}  // namespace
}  // namespace understory::emulator
