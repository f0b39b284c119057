#include "kernels/emulator/machine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "models/base/mutex.h"

namespace understory::emulator {
namespace {

constexpr uint64_t kMostSegments = 1 << 16;
constexpr uint64_t kMostGarbage = 4 << 20;  // The rest of a large buffer is never touched.

Mutex segments_mutex;
Segment segments[kMostSegments];  // An entry is read without the lock while its memory is in use.
uint64_t next_segment ABSL_GUARDED_BY(segments_mutex) = 0;

// Runs the warp to its next barrier, and returns false if it ended instead.
bool Advance(const Kernel& kernel, Warp& warp) {
  using enum Instruction::Flow;
  while (!warp.paths.empty()) {
    Warp::Path& path = warp.paths.back();
    const uint32_t lanes = path.lanes & warp.live;
    if (lanes == 0 || path.at == path.until) {
      warp.paths.pop_back();
      continue;
    }
    const Instruction& next = kernel.code[path.at++];
    warp.active = lanes;
    if (next.guard >= 0) warp.active &= warp.Where(next.guard) ^ (next.guard_is_negated ? ~0u : 0);
    ++warp.instructions;
    if (warp.active == 0) continue;
    if (next.run != nullptr) next.run(warp, next);
    if (next.flow == kExit) {
      warp.live &= ~warp.active;
    } else if (next.flow == kBarrier) {
      if (warp.active != warp.live) Fault("only some lanes reach a barrier", next.text);
      return true;
    } else if (next.flow == kBranch && warp.active == lanes) {
      path.at = next.target;
    } else if (next.flow == kBranch) {
      const int32_t following = std::exchange(path.at, next.rejoin);
      warp.paths.push_back({following, next.rejoin, lanes & ~warp.active});
      warp.paths.push_back({next.target, next.rejoin, warp.active});
    }
  }
  return false;
}

void Start(const Launch& launch, uint32_t block, uint32_t first_thread, Warp& warp) {
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const uint32_t special[] = {first_thread + lane, launch.threads, block, launch.blocks, lane,
                                ~0u >> (31 - lane),  ~0u << lane};
    for (size_t i = 0; i < std::size(special); ++i) warp[i][lane] = special[i];
  }
  std::fill_n(warp.local, kLanes * launch.kernel->bytes[static_cast<int>(Space::kLocal)], kGarbage);
  warp.live = ~0u >> (kLanes - std::min<uint32_t>(kLanes, launch.threads - first_thread));
  warp.paths = {{0, static_cast<int32_t>(launch.kernel->code.size()), warp.live}};
}

}  // namespace

void Fault(std::string_view what, std::string_view where) {
  std::fprintf(stderr, "the CUDA emulator stopped, because %s: %s\n", std::string(what).c_str(),
               std::string(where).c_str());
  std::abort();
}

uint64_t Allocate(uint64_t bytes) {
  char* data = static_cast<char*>(std::malloc(std::max<uint64_t>(bytes, 1)));
  if (data == nullptr) return 0;
  std::fill_n(data, std::min(bytes, kMostGarbage), kGarbage);
  const MutexLock lock(segments_mutex);
  // Numbers are taken in turn, so that the address of freed memory stays invalid for long.
  do {
    next_segment = std::max((next_segment + 1) % kMostSegments, uint64_t{3});
  } while (segments[next_segment].data != nullptr);
  segments[next_segment] = {data, bytes};
  return Segment::AddressOf(next_segment);
}

void Free(uint64_t address) {
  const MutexLock lock(segments_mutex);
  std::free(std::exchange(segments[Segment::NumberAt(address)], {}).data);
}

char* Locate(uint64_t address, uint64_t bytes) {
  const uint64_t number = Segment::NumberAt(address);
  const uint64_t offset = address - Segment::AddressOf(number);
  const bool is_inside = number < kMostSegments && offset + bytes <= segments[number].size;
  return is_inside ? segments[number].data + offset : nullptr;
}

uint32_t Warp::Where(int32_t predicate) const {
  uint32_t lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= (registers[predicate][lane] & 1) << lane;
  return lanes;
}

KernelCounts Run(Launch launch) {
  const Kernel& kernel = *launch.kernel;
  const auto [static_bytes, local_bytes, parameter_bytes] = kernel.bytes;
  std::vector<Warp> warps((launch.threads + kLanes - 1) / kLanes);
  std::string shared(static_bytes + launch.shared_bytes, kGarbage);
  std::string local(warps.size() * kLanes * local_bytes, kGarbage);
  thread_local std::vector<Warp::Register> registers;
  registers.resize(std::max(registers.size(), warps.size() * kernel.registers));
  Block block{.segments = {{{shared.data(), shared.size()},
                            {nullptr, local_bytes},
                            {launch.parameters.data(), parameter_bytes}}},
              .counts = {.launches = 1,
                         .block = static_cast<int>(launch.threads),
                         .shared_bytes = std::ssize(shared)}};
  for (size_t i = 0; i < warps.size(); ++i) {
    warps[i] = {&block, &registers[i * kernel.registers], &local[i * kLanes * local_bytes]};
    for (const auto& [index, value] : kernel.constants) warps[i][index].fill(value);
  }
  for (uint32_t done = 0; done < launch.blocks; ++done) {
    std::ranges::fill(shared, kGarbage);
    const uint32_t index = launch.backwards ? launch.blocks - 1 - done : done;
    for (size_t i = 0; i < warps.size(); ++i) Start(launch, index, i * kLanes, warps[i]);
    for (bool at_barrier = true; std::exchange(at_barrier, false);) {
      for (size_t i = 0; i < warps.size(); ++i) {
        at_barrier |= Advance(kernel, warps[launch.backwards ? warps.size() - 1 - i : i]);
      }
      block.last_vote = std::exchange(block.vote, false);
    }
    for (Warp& warp : warps) {
      block.counts.longest_warp = std::max(block.counts.longest_warp, warp.instructions);
      block.counts.instructions += std::exchange(warp.instructions, 0);
    }
  }
  return block.counts;
}

}  // namespace understory::emulator
