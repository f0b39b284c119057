#include "models/preprocessing/interval.h"

#include <span>

namespace understory {
namespace {

using Landmarks = absl::InlinedVector<double, 8>;

// The values at which an operation takes its extremes or leaves its domain: the ends, missing, and
// any zero, one or minus one between. `other` is the other operand, which it may be tested against.
Landmarks LandmarksOf(const Interval& x, const Interval& other) {
  Landmarks marks;
  if (x.missing) marks.push_back(kMissing);
  if (!x.has_numbers()) return marks;
  marks.push_back(x.low);
  if (x.has_one_number()) return marks;
  marks.push_back(x.high);
  for (const double inner : {-1.0, 0.0, 1.0, other.low}) {
    if (x.Has(inner)) marks.push_back(inner);
  }
  if (x.low < 0 && x.high >= 0) marks.push_back(-0.0);
  return marks;
}

Interval WithoutMark(Op op, Interval x, const Interval& mark) {
  if (!x.has_numbers()) return x;
  const auto is_marked = [&](double value) { return std::isnan(Compute(op, value, mark.low)); };
  if (is_marked(x.low) && is_marked(x.high)) return {.missing = true};
  x.missing |= x.Has(mark.low) || is_marked(x.low) || is_marked(x.high);
  return x;
}

// What an operation can give besides its results at the landmarks. Only those that go up and down
// have anything.
Interval BetweenLandmarks(Op op, const Interval& x, const Interval& y) {
  if (!x.has_numbers() || !y.has_numbers() || (x.low == x.high && y.low == y.high)) return {};
  const auto is_constant = [&](Op period) {
    return Compute(period, x.low, y.low) == Compute(period, x.high, y.high) &&
           Compute(period, x.low, y.high) == Compute(period, x.high, y.low) &&
           Compute(period, x.low, y.low) == Compute(period, x.low, y.high);
  };
  switch (op) {
    case Op::kHashInteger:
      return Interval::Anything();
    case Op::kPower:
      return std::signbit(x.low) && y.low < y.high ? Interval::Anything() : Interval();
    case Op::kFloorDivide:  // An infinity gives missing, which hides the results beside it.
      return std::isfinite(x.high - x.low + y.high - y.low) ? Interval() : Interval::Anything();
    case Op::kRemainder:
      return is_constant(Op::kFloorDivide) && std::abs(x.low / y.low) < 0x1p50
                 ? Interval()
                 : Interval::Of({-0.0, 0, y.low, y.high});
    case Op::kSin:
    case Op::kCos:
      return {-1, 1};
    case Op::kMonth:
      return is_constant(Op::kYear) ? Interval() : Interval{1, 12};
    case Op::kDay:
      return is_constant(Op::kYear) && is_constant(Op::kMonth) ? Interval() : Interval{1, 31};
    case Op::kDayOfYear:
      return is_constant(Op::kYear) ? Interval() : Interval{1, 366};
    default:
      return {};
  }
}

Interval EncloseComputed(Op op, const Interval& x, const Interval& y) {
  if (x.is_single() && y.is_single()) return Interval::Of({Compute(op, x.any(), y.any())});
  if (op == Op::kMarkMissing || op == Op::kMarkMissingIn32) return WithoutMark(op, x, y);
  Interval result = BetweenLandmarks(op, x, y);
  const Landmarks seconds = LandmarksOf(y, x);
  for (const double first : LandmarksOf(x, y)) {
    for (const double second : seconds) result.Include(Compute(op, first, second));
  }
  return result;
}

Interval EncloseLookUp(const Step& step, Lookups lookups, const Interval& x) {
  if (x.low == x.high) {
    return Interval::Of(
        {LookUp(lookups, step.table, BitCast<uint64_t>(x.low + 0.0), step.constant)});
  }
  Interval result = Interval::Of({step.constant});
  for (const LookupEntry& entry : std::span(lookups.entries + step.table.first, step.table.size)) {
    if (!entry.is_free() && x.Has(BitCast<double>(entry.key))) result.Include(entry.value);
  }
  return result;
}

Interval EncloseBins(const Step& step, const Operand* edges, const Interval& x) {
  const uint32_t first = BinOf(edges, step.count, x.low);
  const uint32_t last = BinOf(edges, step.count, x.high);
  if (step.op == Op::kBin) return {1.0 * first, 1.0 * last};
  Interval result;
  for (uint32_t bin = first; bin <= last; ++bin) result.Include(edges[step.count + bin].constant);
  return result;
}

// A statistic is known only where each of its members is.
Interval EncloseStatistic(const Step& step, const Operand* operands, Lookups lookups,
                          const Interval* registers) {
  uint64_t key = 0;
  for (const Operand& operand : std::span(operands + step.input, step.count)) {
    const Interval& x = registers[operand.input];
    const auto with = [&](double value) { return WithMember(key, operand, value); };
    const bool is_threshold =
        operand.kind == Operand::Kind::kAbove || operand.kind == Operand::Kind::kAboveOrMissing;
    if (!x.is_single() && !(is_threshold && with(x.low) == with(x.high) &&
                            (!x.missing || with(kMissing) == with(x.low)))) {
      return Interval::Anything();
    }
    key = with(x.any());
  }
  return Interval::Of({LookUp(lookups, step.table, key, step.constant)});
}

}  // namespace

Interval Enclose(const Step& step, const Operand* operands, Lookups lookups,
                 const Interval* registers) {
  if (step.op == Op::kStatistic) return EncloseStatistic(step, operands, lookups, registers);
  const Interval& x = registers[step.input];
  Interval result;
  if (step.op < Op::kLookUp) {
    const Interval y = step.has_other ? registers[step.other] : Interval::Of({step.constant});
    result = step.reversed ? EncloseComputed(step.op, y, x) : EncloseComputed(step.op, x, y);
  } else {
    if (x.has_numbers()) {
      result = step.op == Op::kLookUp ? EncloseLookUp(step, lookups, x)
                                      : EncloseBins(step, operands + step.other, x);
    }
    result.missing |= x.missing;
  }
  if (!step.float32) return result;
  return {RoundToFloat32(result.low), RoundToFloat32(result.high), result.missing};
}

}  // namespace understory
