// What each PTX instruction does. Only those that nvcc emits for our code are here, each under its
// whole name, so a new one or a new modifier fails the run until it is added.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "kernels/emulator/machine.h"

namespace understory::emulator {
namespace {

template <typename T>
T Get(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(bits);
  return static_cast<T>(std::is_same_v<T, bool> ? bits & 1 : bits);
}

// An integer is widened by its sign, as a load into a wider register needs.
template <typename T>
uint64_t Bits(T value) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<uint32_t>(value);
  if constexpr (std::is_same_v<T, double>) return std::bit_cast<uint64_t>(value);
  return static_cast<uint64_t>(value);
}

template <typename Visit>
void ForEachLane(const Warp& warp, const Visit& visit) {
  if (warp.active == ~0u) {
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) visit(lane);
    return;
  }
  for (uint32_t rest = warp.active; rest != 0; rest &= rest - 1) visit(std::countr_zero(rest));
}

// Sets the first operand to F of the others, which are read as In.
template <typename F, typename... In>
void Compute(Warp& warp, const Instruction& instruction) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    uint64_t* out = warp[instruction.operands[0]].data();
    const uint64_t* in[] = {warp[instruction.operands[kIndex + 1]].data()...};
    ForEachLane(warp, [&](int lane) { out[lane] = Bits(F()(Get<In>(in[kIndex][lane])...)); });
  }(std::index_sequence_for<In...>());
}

// Calls use(lane, pointer) with the checked address that each lane has in an operand.
template <typename Use>
void Access(Warp& warp, const Instruction& instruction, int operand, uint64_t bytes, bool writes,
            const Use& use) {
  const Space space = instruction.space;
  const Warp::Register& addresses = warp[instruction.operands[operand]];
  int64_t sectors = 0;
  uint64_t last_sector = 0;
  for (uint32_t rest = warp.active; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    uint64_t address = addresses[lane] + instruction.offset;
    if (space < Space::kGlobal) {
      address = Segment::AddressOf(static_cast<int>(space)) + static_cast<uint32_t>(address);
    }
    char* data = nullptr;
    if (const uint64_t number = Segment::NumberAt(address);
        number >= 3 || space == Space::kGlobal) {
      data = Locate(address, bytes);
      sectors += std::exchange(last_sector, address / 32) != address / 32;
    } else if (const uint64_t offset = address - Segment::AddressOf(number);
               offset + bytes <= warp.block->segments[number].size) {
      const auto [start, size] = warp.block->segments[number];
      data =
          (static_cast<Space>(number) == Space::kLocal ? warp.local + lane * size : start) + offset;
    }
    if (data == nullptr) Fault("an address is outside the GPU's memory", instruction.text);
    if (address % bytes != 0) Fault("an address is not aligned", instruction.text);
    use(lane, data);
  }
  KernelCounts& counts = warp.block->counts;
  (writes ? counts.stores : counts.loads) += sectors > 0;
  counts.sectors_stored += writes ? sectors : 0;
}

template <typename T, int kCount>
void Load(Warp& warp, const Instruction& instruction) {
  Access(warp, instruction, kCount, kCount * sizeof(T), false, [&](int lane, const char* data) {
    T values[kCount];
    std::memcpy(values, data, sizeof(values));
    for (int i = 0; i < kCount; ++i) warp[instruction.operands[i]][lane] = Bits(values[i]);
  });
}

template <typename T, int kCount>
void Store(Warp& warp, const Instruction& instruction) {
  Access(warp, instruction, 0, kCount * sizeof(T), true, [&](int lane, char* data) {
    T values[kCount];
    for (int i = 0; i < kCount; ++i) values[i] = Get<T>(warp[instruction.operands[i + 1]][lane]);
    std::memcpy(data, values, sizeof(values));
  });
}

template <typename F, typename T>
void Atomic(Warp& warp, const Instruction& instruction) {
  Access(warp, instruction, 1, sizeof(T), true, [&](int lane, char* data) {
    T& value = *reinterpret_cast<T*>(data);
    const T next = F()(value, Get<T>(warp[instruction.operands[2]][lane]));
    warp[instruction.operands[0]][lane] = Bits(std::exchange(value, next));
  });
}

// For "mov.b64 {low, high}, whole", and the reverse.
template <int kBits, bool kUnpacks>
void MoveParts(Warp& warp, const Instruction& instruction) {
  const int parts = instruction.count - 1;
  const int width = kBits / parts;
  const uint64_t mask = (uint64_t{1} << width) - 1;
  ForEachLane(warp, [&](int lane) {
    uint64_t whole = kUnpacks ? warp[instruction.operands[parts]][lane] : 0;
    for (int i = 0; i < parts; ++i) {
      uint64_t& part = warp[instruction.operands[i + !kUnpacks]][lane];
      if (kUnpacks) part = whole >> i * width & mask;
      if (!kUnpacks) whole |= (part & mask) << i * width;
    }
    if (!kUnpacks) warp[instruction.operands[0]][lane] = whole;
  });
}

// The last operand of a warp's collective instruction names the lanes that must all be there.
void Meet(Warp& warp, const Instruction& instruction) {
  const uint64_t named =
      warp[instruction.operands[instruction.count - 1]][std::countr_zero(warp.active)];
  if ((named & warp.live) != warp.active) Fault("a warp's lanes do not all meet", instruction.text);
}

// F takes the lanes that say yes, and all that take part.
template <typename F>
void Vote(Warp& warp, const Instruction& instruction) {
  Meet(warp, instruction);
  const uint32_t result = F()(warp.Where(instruction.operands[1]) & warp.active, warp.active);
  ForEachLane(warp, [&](int lane) { warp[instruction.operands[0]][lane] = result; });
}

// Reads from a lane below (-1), above (1) or by its index (0).
template <int kDirection>
void Shuffle(Warp& warp, const Instruction& instruction) {
  Meet(warp, instruction);
  const int32_t* inputs = instruction.operands.data() + instruction.count - 4;
  const Warp::Register values = warp[inputs[0]];
  ForEachLane(warp, [&](int lane) {
    const int amount = warp[inputs[1]][lane] & 31;
    const int fixed = warp[inputs[2]][lane] >> 8 & 31;  // The bits that pick the lane's group.
    const int bound = (lane & fixed) | (warp[inputs[2]][lane] & 31 & ~fixed);
    const int from =
        kDirection == 0 ? (lane & fixed) | (amount & ~fixed) : lane + kDirection * amount;
    const bool is_valid = kDirection < 0 ? from >= bound : from <= bound;
    warp[instruction.operands[0]][lane] = values[is_valid ? from : lane];
    if (instruction.count == 6) warp[instruction.operands[1]][lane] = is_valid;
  });
}

template <typename To, typename From>
To Saturated(From x) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(x)) {
    return sizeof(To) == 8 || sizeof(From) == 8 ? To{1} << (8 * sizeof(To) - 1) : 0;
  }
  if (x >= static_cast<From>(Limits::max())) return Limits::max();
  return x <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(x);
}

template <typename T>
std::string NameOf() {
  if (std::is_same_v<T, bool>) return ".pred";
  return absl::StrCat(std::is_floating_point_v<T> ? ".f"
                      : std::is_signed_v<T>       ? ".s"
                                                  : ".u",
                      8 * sizeof(T));
}

// Maps an opcode, without its state space, to its operation.
class Operations : public absl::flat_hash_map<std::string, Operation> {
 public:
  Operations() {
    Each<int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>(
        [&]<typename T>(T) { AddIntegers<T>(); });
    Each<float, double>([&]<typename T>(T) { AddFloats<T>(); });
    Each<bool, uint16_t, uint32_t, uint64_t>([&]<typename T>(T) {
      Define<T, T>("and", [](T a, T b) -> T { return a & b; });
      Define<T, T>("or", [](T a, T b) -> T { return a | b; });
      Define<T, T>("xor", [](T a, T b) -> T { return a ^ b; });
      Define<T>("not", [](T a) -> T { return a ^ static_cast<T>(~0ull); });
    });
    Each<int8_t, uint8_t>([&]<typename T>(T) { AddMoves<T>(); });
    Define<bool>("mov", std::identity());
    AddOthers();
  }

 private:
  template <typename... T, typename Visit>
  static void Each(const Visit& visit) {
    (visit(T()), ...);
  }

  // An unsigned type also goes by the name of its bits, as in ".b32".
  template <typename T>
  void Name(std::string_view stem, Operation operation) {
    emplace(absl::StrCat(stem, NameOf<T>()), operation);
    if (std::is_unsigned_v<T>) emplace(absl::StrCat(stem, ".b", 8 * sizeof(T)), operation);
  }

  template <typename T, typename... Others, typename F>
  void Define(std::string_view stem, F /*function*/) {
    Name<T>(stem, Compute<F, T, Others...>);
  }

  template <typename T>
  void AddMoves() {
    Each<std::integral_constant<int, 1>, std::integral_constant<int, 2>,
         std::integral_constant<int, 4>>([&](auto count) {
      const std::string vector = count == 1 ? "" : absl::StrCat(".v", count());
      Name<T>("ld" + vector, Load<T, count>);
      Name<T>("st" + vector, Store<T, count>);
    });
    Define<T>("mov", std::identity());
    Define<T, T, bool>("selp", [](T a, T b, bool first) { return first ? a : b; });
    Each<float, double>([&]<typename To>(To) {
      const char* rounding =
          sizeof(To) > sizeof(T) && std::is_floating_point_v<T> ? "cvt" : "cvt.rn";
      Define<T>(rounding + NameOf<To>(), [](T a) { return static_cast<To>(a); });
    });
    if constexpr (std::is_integral_v<T>) {
      Each<int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>([&]<typename To>(To) {
        Define<T>("cvt" + NameOf<To>(), [](T a) { return static_cast<To>(a); });
      });
    }
  }

  template <typename T>
  void AddComparisons() {
    Define<T, T>("setp.eq", [](T a, T b) { return a == b; });
    Define<T, T>("setp.ne", [](T a, T b) { return a < b || a > b; });
    Define<T, T>("setp.lt", [](T a, T b) { return a < b; });
    Define<T, T>("setp.le", [](T a, T b) { return a <= b; });
    Define<T, T>("setp.gt", [](T a, T b) { return a > b; });
    Define<T, T>("setp.ge", [](T a, T b) { return a >= b; });
  }

  // Sums and products wrap around, so they are computed without a sign.
  template <typename T>
  void AddIntegers() {
    using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
    constexpr uint32_t kBits = 8 * sizeof(T);
    AddMoves<T>();
    AddComparisons<T>();
    const auto add = [](T a, T b) -> T { return Bits(a) + Bits(b); };
    const auto min = [](T a, T b) -> T { return std::min(a, b); };
    Define<T, T>("add", add);
    Define<T, T>("min", min);
    Name<T>("atom.add", Atomic<decltype(add), T>);
    Name<T>("atom.min", Atomic<decltype(min), T>);
    Define<T, T>("max", [](T a, T b) -> T { return std::max(a, b); });
    Define<T, T>("sub", [](T a, T b) -> T { return Bits(a) - Bits(b); });
    Define<T>("neg", [](T a) -> T { return -Bits(a); });
    Define<T>("abs", [](T a) -> T { return a > 0 ? Bits(a) : -Bits(a); });
    Define<T, T>("mul.lo", [](T a, T b) -> T { return Bits(a) * Bits(b); });
    Define<T, T>("mul.hi", [](T a, T b) -> T { return Wide{a} * b >> kBits; });
    Define<T, T>("mul.wide", [](T a, T b) { return Bits(a) * Bits(b); });
    Define<T, T, T>("mad.lo", [](T a, T b, T c) -> T { return Bits(a) * Bits(b) + Bits(c); });
    Define<T, T>("div", [](T a, T b) -> T { return a / b; });
    Define<T, T>("rem", [](T a, T b) -> T { return a % b; });
    Define<T, uint32_t>("shl", [](T a, uint32_t n) -> T { return n < kBits ? Bits(a) << n : 0; });
    Define<T, uint32_t>(
        "shr", [](T a, uint32_t n) -> T { return n < kBits ? a >> n : a >> (kBits - 1) >> 1; });
    if constexpr (std::is_unsigned_v<T>) {
      Define<T>("clz", [](T a) { return std::countl_zero(a); });
      Define<T>("popc", [](T a) { return std::popcount(a); });
      Define<T, uint8_t, uint8_t>("bfe", [](T a, uint8_t at, uint8_t size) -> T {
        return a >> at & ((Wide{1} << size) - 1);
      });
      Define<T, T, uint8_t, uint8_t>("bfi", [](T a, T into, uint8_t at, uint8_t size) -> T {
        const Wide field = ((Wide{1} << size) - 1) << at;
        return (into & ~field) | (Wide{a} << at & field);
      });
    }
  }

  template <typename T>
  void AddFloats() {
    AddMoves<T>();
    AddComparisons<T>();
    Define<T, T>("setp.equ", [](T a, T b) { return !(a < b || a > b); });
    Define<T, T>("setp.neu", [](T a, T b) { return a != b; });
    Define<T, T>("setp.ltu", [](T a, T b) { return !(a >= b); });
    Define<T, T>("setp.leu", [](T a, T b) { return !(a > b); });
    Define<T, T>("setp.gtu", [](T a, T b) { return !(a <= b); });
    Define<T, T>("setp.geu", [](T a, T b) { return !(a < b); });
    Define<T, T>("add.rn", [](T a, T b) { return a + b; });
    Define<T, T>("sub.rn", [](T a, T b) { return a - b; });
    Define<T, T>("mul.rn", [](T a, T b) { return a * b; });
    Define<T, T>("div.rn", [](T a, T b) { return a / b; });
    Define<T, T, T>("fma.rn", [](T a, T b, T c) { return std::fma(a, b, c); });
    Define<T, T>("min", [](T a, T b) { return std::fmin(a, b); });
    Define<T, T>("max", [](T a, T b) { return std::fmax(a, b); });
    Define<T, T>("copysign", [](T sign, T a) { return std::copysign(a, sign); });
    Define<T>("neg", [](T a) { return -a; });
    Define<T>("abs", [](T a) { return std::fabs(a); });
    Define<T>("rcp.rn", [](T a) { return 1 / a; });
    Define<T>("sqrt.rn", [](T a) { return std::sqrt(a); });
    Define<T>("cvt.rzi" + NameOf<T>(), [](T a) { return std::trunc(a); });
    Define<T>("cvt.rni" + NameOf<T>(), [](T a) { return std::rint(a); });
    Define<T>("cvt.rmi" + NameOf<T>(), [](T a) { return std::floor(a); });
    Each<int32_t, uint32_t, int64_t, uint64_t>([&]<typename To>(To) {
      Define<T>("cvt.rzi" + NameOf<To>(), [](T a) { return Saturated<To>(a); });
    });
  }

  void AddOthers() {
    // PTX fixes only this one's accuracy, so a card may give other bits. It ignores the lower half.
    Define<double>("rcp.approx.ftz",
                   [](double a) { return Bits(1 / Get<double>(Bits(a) >> 32 << 32)) >> 32 << 32; });
    Define<uint32_t>("brev", [](uint32_t a) {
      uint32_t reversed = 0;
      for (int i = 0; i < 32; ++i) reversed |= (a >> i & 1) << (31 - i);
      return reversed;
    });
    Define<uint32_t, uint32_t, uint32_t>("prmt", [](uint32_t low, uint32_t high, uint32_t picks) {
      uint32_t result = 0;
      for (int i = 0; i < 4; ++i, picks >>= 4) {
        const auto byte = static_cast<int8_t>((uint64_t{high} << 32 | low) >> 8 * (picks & 7));
        result |= (((picks & 8) != 0 ? byte >> 7 : byte) & 0xffu) << 8 * i;
      }
      return result;
    });
    const Operation ballot = Vote<decltype([](uint32_t yes, uint32_t) { return yes; })>;
    const Operation nothing = [](Warp&, const Instruction&) {};
    insert({{"pack.b32", MoveParts<32, false>},
            {"unpack.b32", MoveParts<32, true>},
            {"pack.b64", MoveParts<64, false>},
            {"unpack.b64", MoveParts<64, true>},
            {"shfl.sync.up.b32", Shuffle<-1>},
            {"shfl.sync.down.b32", Shuffle<1>},
            {"shfl.sync.idx.b32", Shuffle<0>},
            {"vote.sync.ballot.b32", ballot},
            {"vote.ballot.sync.b32", ballot},
            {"vote.sync.all.pred", Vote<std::equal_to<>>},
            {"vote.sync.any.pred", Vote<decltype([](uint32_t yes, uint32_t) { return yes != 0; })>},
            {"bar.warp.sync", Meet},
            {"membar.cta", nothing},
            {"nanosleep.u32", nothing}});
    for (const char* flow : {"bra", "bra.uni", "ret", "exit", "bar.sync"}) emplace(flow, nullptr);
    emplace("trap", [](Warp&, const Instruction& trap) { Fault("a kernel gave up", trap.text); });
    emplace("bar.red.or.pred", [](Warp& warp, const Instruction& instruction) {
      warp.block->vote |= (warp.Where(instruction.operands[2]) & warp.active) != 0;
    });
    emplace("result.pred", [](Warp& warp, const Instruction& instruction) {
      warp[instruction.operands[0]].fill(warp.block->last_vote);
    });
    // Converts between an address within a space and a generic one. Decode sets the difference.
    emplace("cvta.u64", [](Warp& warp, const Instruction& instruction) {
      ForEachLane(warp, [&](int lane) {
        warp[instruction.operands[0]][lane] =
            warp[instruction.operands[1]][lane] + instruction.offset;
      });
    });
  }
};

}  // namespace

bool Decode(std::string_view opcode, bool first_operand_is_list, Instruction& instruction) {
  using enum Instruction::Flow;
  static const Operations& operations = *new Operations;
  // Work runs in order here, so caching and ordering mean nothing.
  std::string name = absl::StrReplaceAll(
      opcode, {{".nc.", "."}, {".volatile", ""}, {".relaxed.gpu", ""}, {".to.", "."}});
  for (int space = 0; const char* word : {".shared", ".local", ".param", ".global"}) {
    if (absl::StrReplaceAll({{word, ""}}, &name) > 0) instruction.space = static_cast<Space>(space);
    ++space;
  }
  if (name == "cvta.u64" && instruction.space != Space::kGlobal) {
    const int64_t window = Segment::AddressOf(static_cast<int>(instruction.space));
    instruction.offset += opcode.starts_with("cvta.to") ? -window : window;
  }
  if (name.starts_with("mov") && instruction.count > 2) {
    name.replace(0, 3, first_operand_is_list ? "unpack" : "pack");
  }
  instruction.flow = name.starts_with("bra")                             ? kBranch
                     : name == "ret" || name == "exit"                   ? kExit
                     : name == "bar.sync" || name.starts_with("bar.red") ? kBarrier
                                                                         : kNext;
  const auto found = operations.find(name);
  if (found != operations.end()) instruction.run = found->second;
  return found != operations.end();
}

}  // namespace understory::emulator
