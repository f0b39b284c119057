// The emulated GPU: kernels as lists of decoded instructions, and the warps that run them.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/emulator/emulator.h"

namespace understory::emulator {

inline constexpr int kLanes = 32;
// As a float or a double this is about -1e36 or -1e294, and as an index far out of range.
inline constexpr char kGarbage = '\xfb';

// An address is a segment's number and an offset. Each allocation is a segment, so an access past
// its end is caught. The top bits are those of no host address.
struct Segment {
  static constexpr int kOffsetBits = 40;
  static constexpr uint64_t kFirstAddress = uint64_t{1} << 62;
  static constexpr uint64_t AddressOf(uint64_t number) {
    return kFirstAddress + (number << kOffsetBits);
  }
  static constexpr uint64_t NumberAt(uint64_t address) {
    return (address - kFirstAddress) >> kOffsetBits;
  }

  char* data = nullptr;
  uint64_t size = 0;
};

// The first three are also the numbers of their segments.
enum class Space : uint8_t { kShared, kLocal, kParam, kGlobal, kAny };

// Global memory. These are safe to call concurrently.
uint64_t Allocate(uint64_t bytes);
void Free(uint64_t address);
// The host's pointer to those bytes, or null unless they lie within one allocation.
char* Locate(uint64_t address, uint64_t bytes);

struct Instruction;
struct Warp;
using Operation = void (*)(Warp&, const Instruction&);

struct Instruction {
  enum class Flow : uint8_t { kNext, kBranch, kExit, kBarrier };

  Operation run = nullptr;
  Flow flow = Flow::kNext;
  Space space = Space::kAny;
  bool guard_is_negated = false;
  int32_t guard = -1;
  // Registers, in the order of the text. A constant has a register of its own.
  std::array<int32_t, 6> operands{};
  int32_t count = 0;
  int64_t offset = 0;  // Added to an address.
  int32_t target = 0;
  int32_t rejoin = 0;  // Where lanes that part at this branch are first sure to meet again.
  std::string_view text;
};

// Sets `run`, `flow` and `space` from an opcode such as "ld.global.v4.f32". False if it is unknown.
bool Decode(std::string_view opcode, bool first_operand_is_list, Instruction& instruction);

// The first registers of every kernel. Grids and blocks are flat, so the others are constants.
inline constexpr std::string_view kSpecialRegisters[] = {
    "%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%laneid", "%lanemask_le", "%lanemask_ge"};

struct Kernel {
  struct Parameter {
    uint32_t offset;
    uint32_t size;
  };

  // Decodes the entry of that name in `ptx`, which must outlive the kernel.
  static Kernel Parse(std::string_view ptx, std::string_view name);

  std::vector<Instruction> code;
  int32_t registers = std::size(kSpecialRegisters);
  std::vector<std::pair<int32_t, uint64_t>> constants;
  std::vector<Parameter> parameters;
  std::array<uint32_t, 3> bytes{};  // By Space. A launch's own shared memory comes after these.
};

struct Launch {
  const Kernel* kernel;
  uint32_t blocks;
  uint32_t threads;
  size_t shared_bytes;
  std::string parameters;
  bool backwards = false;
};

// Runs the blocks one after another, and each block's warps in turn, from barrier to barrier.
KernelCounts Run(Launch launch);

// What a block's warps share.
struct Block {
  std::array<Segment, 3> segments;  // By Space. The local one has the size of one thread's.
  bool vote = false;                // Whether any thread has said yes at the barrier ahead.
  bool last_vote = false;
  KernelCounts counts;
};

struct Warp {
  using Register = std::array<uint64_t, kLanes>;

  // Lanes that run together, until they reach the instruction where they rejoin others.
  struct Path {
    int32_t at;
    int32_t until;
    uint32_t lanes;
  };

  Register& operator[](int32_t index) const { return registers[index]; }
  // The lanes in which a predicate is true.
  uint32_t Where(int32_t predicate) const;

  Block* block;
  Register* registers;
  char* local;
  uint32_t live = 0;    // The lanes that have not exited.
  uint32_t active = 0;  // Those that run the current instruction.
  std::vector<Path> paths;
  int64_t instructions = 0;
};

// Ends the process, since a caller that got an error might fall back to the CPU and pass its test.
[[noreturn]] void Fault(std::string_view what, std::string_view where);

}  // namespace understory::emulator
