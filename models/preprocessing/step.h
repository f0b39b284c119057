// One step of the straight-line program that turns columns into features, for one row.
//
// Step i leaves its result in register i, a float64 in which NaN means missing. The CPU and the GPU
// both run these functions, and get the same bits. To add an operation, give it an Op and a case in
// Compute.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"
#include "models/base/rounded_math.h"
#include "models/batch/cells.h"
#include "models/batch/rules.h"
#include "models/preprocessing/calendar.h"
#include "models/preprocessing/city_hash.h"
#include "models/preprocessing/lookup.h"

namespace understory {

enum class Op : uint8_t {
  // For these, `input` is a column.
  kReadNumber,
  kReadCategory,      // The category's code, through `table`; missing if it is unseen.
  kReadRealCategory,  // Like kReadCategory, for a vocabulary of reals.
  kReadHash,          // CatBoost's 32-bit hash of the text.
  // x is the register `input`. y is `constant`, or the register `other` if the step has one.
  kCopy,
  kFill,             // Missing becomes y.
  kMarkMissing,      // y becomes missing.
  kMarkMissingIn32,  // y becomes missing, where x and y are compared in float32.
  kIsMissing,        // 1 or 0.
  kEquals,           // 1 or 0.
  kLess,             // 1 or 0.
  kLessOrEqual,      // 1 or 0.
  kOnlyIf,           // x if y is 1, and otherwise missing.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPower,
  kRemainder,
  kFloorDivide,
  kAtLeast,
  kAtMost,
  kHashInteger,  // CatBoost's hash of the number's digits; missing unless it is whole.
  // In the order of understory.v1.Step.Function.
  kLog,
  kLog1p,
  kLog2,
  kLog10,
  kExp,
  kExpm1,
  kSqrt,
  kSquare,
  kAbs,
  kFloor,
  kTrunc,
  kRint,
  kSin,
  kCos,
  kYear,
  kMonth,
  kDay,
  kDayOfYear,
  kCheck,   // Gives x, and rejects the row unless that is finite; see FaultOfCheck.
  kLookUp,  // Through `table`; `constant` if x is not in it.
  kBin,     // How many of `count` rising operands, from `other` on, are at most x.
  kStairs,  // Like kBin, but gives that bin's value. The values follow the edges.
  // `input` is the first of `count` operands.
  kStatistic,  // CatBoost's statistic of a combination, from `table`; `constant` if it is new.
};

struct Step {
  UNDERSTORY_HOST_DEVICE bool reads_column() const { return op <= Op::kReadHash; }

  // Whether Compute can run it with `constant` for y.
  UNDERSTORY_HOST_DEVICE bool is_simple() const {
    return op < Op::kLookUp && !has_other && !reversed;
  }

  Op op = Op::kReadNumber;
  bool float32 = false;  // The result is rounded to float32, which equals computing in float32.
  bool has_other = false;
  bool reversed = false;        // x and y change places.
  bool unseen_is_last = false;  // See Column::unseen_is_last.
  bool hashes_unseen = false;   // An unseen text's hash is added to that last code.
  uint32_t input = 0;
  uint32_t other = 0;
  uint32_t count = 0;  // How many categories, edges or operands; for kCheck, its subject.
  LookupTable table;
  double constant = 0;  // When reading a category, the code of empty text, or NaN.
  Rules rules;          // When reading a column, its rules.
  uint32_t flag = 0;    // If those rules flag, the column's index in StepList::flagged.
};

// One member of the combination that a kStatistic step looks up, or a number of a kBin or kStairs.
struct Operand {
  enum class Kind : uint8_t { kHash, kAbove, kAboveOrMissing, kEquals };

  Kind kind = Kind::kHash;
  uint32_t input = 0;  // A register.
  double constant = 0;
};

struct CellValue {
  double value = kMissing;
  Problem problem = Problem::kNone;
};

UNDERSTORY_HOST_DEVICE double CategoryHash(Bytes text) {
  return static_cast<double>(CityHash(text.data, text.size) & UINT32_MAX);
}

UNDERSTORY_HOST_DEVICE double HashOfInteger(Number number) {
  if (!number.is_integer) return kMissing;
  char text[32] = {'-'};
  uint32_t size = number.integer < 0 ? 2 : 1;
  for (int64_t rest = number.integer / 10; rest != 0; rest /= 10) ++size;
  int64_t rest = number.integer;
  for (uint32_t at = size; at > (number.integer < 0 ? 1 : 0); rest /= 10) {
    text[--at] = static_cast<char>('0' + (rest < 0 ? -(rest % 10) : rest % 10));
  }
  return CategoryHash({text, size < sizeof(text) ? size : 0});
}

// `code` is NaN if the vocabulary lacks the category.
UNDERSTORY_HOST_DEVICE CellValue FromCode(const Step& step, double code) {
  if (!std::isnan(code)) return {.value = code};
  return {.value = step.unseen_is_last ? step.count : code, .problem = Problem::kUnseen};
}

UNDERSTORY_HOST_DEVICE CellValue ReadCategory(const Step& step, Lookups lookups, Number number,
                                              bool is_code) {
  if (std::isnan(number.real) || (is_code && number.real < 0)) {
    return {.problem = Problem::kMissing};
  }
  const bool among_reals = step.op == Op::kReadRealCategory;
  double code = kMissing;
  if (is_code) {
    if (number.is_integer && number.real < step.count) code = number.real;
  } else if (among_reals || number.is_integer) {
    code = LookUp(lookups, step.table, KeyOf(number, among_reals));
  }
  return FromCode(step, code);
}

// Runs a step that reads a column.
UNDERSTORY_HOST_DEVICE CellValue ReadCell(const Step& step, Lookups lookups, const Cells& cells,
                                          int64_t row, uint32_t position) {
  if (cells.layout != Layout::kText) {
    const Number number = ReadNumber(cells, row, position);
    if (step.op != Op::kReadNumber) return ReadCategory(step, lookups, number, cells.codes);
    const double value = step.float32 ? RoundToFloat32(number.real) : number.real;
    if (std::isnan(value)) return {.problem = Problem::kMissing};
    const bool in_range = value >= step.rules.low && value <= step.rules.high;
    return {.value = value, .problem = in_range ? Problem::kNone : Problem::kOutOfRange};
  }
  const Bytes text = ReadText(cells, row);
  if (step.op == Op::kReadHash) {
    // CatBoost takes no missing category, and its users write one as empty text.
    return {.value = CategoryHash(text),
            .problem = text.size == 0 ? Problem::kMissing : Problem::kNone};
  }
  if (text.size == 0) {
    const double code = text.data == nullptr ? kMissing : step.constant;
    return {.value = code, .problem = std::isnan(code) ? Problem::kMissing : Problem::kNone};
  }
  CellValue cell = FromCode(step, LookUp(lookups, step.table, text));
  if (step.hashes_unseen && cell.problem == Problem::kUnseen) cell.value += CategoryHash(text);
  return cell;
}

// As in Python, it has the divisor's sign.
UNDERSTORY_HOST_DEVICE double Remainder(double x, double y) {
  const double rest = std::fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

// Computes an operation on one or two numbers, before any rounding to float32.
UNDERSTORY_HOST_DEVICE double Compute(Op op, double x, double y) {
  switch (op) {
    case Op::kFill:
      return std::isnan(x) ? y : x;
    case Op::kMarkMissing:
      return x == y ? kMissing : x;
    case Op::kMarkMissingIn32:
      return RoundToFloat32(x) == RoundToFloat32(y) ? kMissing : x;
    case Op::kIsMissing:
      return std::isnan(x) ? 1 : 0;
    case Op::kEquals:
      return x == y ? 1 : 0;
    case Op::kLess:
      return x < y ? 1 : 0;
    case Op::kLessOrEqual:
      return x <= y ? 1 : 0;
    case Op::kOnlyIf:
      return y == 1 ? x : kMissing;
    case Op::kAdd:
      return x + y;
    case Op::kSubtract:
      return x - y;
    case Op::kMultiply:
      return x * y;
    case Op::kDivide:
      return x / y;
    case Op::kPower:
      return rounded::Pow(x, y);
    case Op::kRemainder:
      return Remainder(x, y);
    case Op::kFloorDivide:
      return y == 0 ? x / y : std::rint((x - Remainder(x, y)) / y);
    case Op::kAtLeast:
      return x < y || std::isnan(y) ? y : x;
    case Op::kAtMost:
      return x > y || std::isnan(y) ? y : x;
    case Op::kHashInteger:
      return HashOfInteger(FromReal(x));
    case Op::kLog:
      return rounded::Log(x);
    case Op::kLog1p:
      return rounded::Log1p(x);
    case Op::kLog2:
      return rounded::Log2(x);
    case Op::kLog10:
      return rounded::Log10(x);
    case Op::kExp:
      return rounded::Exp(x);
    case Op::kExpm1:
      return rounded::Expm1(x);
    case Op::kSqrt:
      return std::sqrt(x);
    case Op::kSquare:
      return x * x;
    case Op::kAbs:
      return std::fabs(x);
    case Op::kFloor:
      return std::floor(x);
    case Op::kTrunc:
      return std::trunc(x);
    case Op::kRint:
      return std::rint(x);
    case Op::kSin:
      return rounded::Sin(x);
    case Op::kCos:
      return rounded::Cos(x);
    case Op::kYear:
      return DateAt(x).year;
    case Op::kMonth:
      return DateAt(x).month;
    case Op::kDay:
      return DateAt(x).day;
    case Op::kDayOfYear:
      return DateAt(x).day_of_year;
    default:
      return x;
  }
}

// Adds one member, whose register holds x, to the key of a combination. The key starts at 0.
UNDERSTORY_HOST_DEVICE uint64_t WithMember(uint64_t key, const Operand& operand, double x) {
  constexpr uint64_t kMultiplier = 0x4906ba494954cb65;
  int64_t member = 0;
  if (operand.kind == Operand::Kind::kHash) {
    member = static_cast<int32_t>(static_cast<int64_t>(std::isnan(x) ? 0 : x));
  } else if (operand.kind == Operand::Kind::kEquals) {
    member = x == operand.constant;
  } else {
    member = std::isnan(x) ? operand.kind == Operand::Kind::kAboveOrMissing
                           : RoundToFloat32(x) > operand.constant;
  }
  return kMultiplier * (key + kMultiplier * member);
}

// Runs a kStatistic step. The row's register i is at registers[i * pitch].
UNDERSTORY_HOST_DEVICE double Statistic(const Step& step, const Operand* operands, Lookups lookups,
                                        const double* registers, int64_t pitch) {
  uint64_t key = 0;
  for (uint32_t i = step.input; i < step.input + step.count; ++i) {
    key = WithMember(key, operands[i], registers[operands[i].input * pitch]);
  }
  return LookUp(lookups, step.table, key, step.constant);
}

UNDERSTORY_HOST_DEVICE uint32_t BinOf(const Operand* edges, uint32_t count, double x) {
  uint32_t low = 0;
  for (uint32_t high = count; low < high;) {
    const uint32_t middle = (low + high) / 2;
    if (edges[middle].constant <= x) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Runs any step that does not read a column. The row's register i is at registers[i * pitch].
UNDERSTORY_HOST_DEVICE double Evaluate(const Step& step, const Operand* operands, Lookups lookups,
                                       const double* registers, int64_t pitch) {
  if (step.op == Op::kStatistic) return Statistic(step, operands, lookups, registers, pitch);
  double x = registers[step.input * pitch];
  if (step.op < Op::kLookUp) {
    const double y = step.has_other ? registers[step.other * pitch] : step.constant;
    x = Compute(step.op, step.reversed ? y : x, step.reversed ? x : y);
  } else if (std::isnan(x)) {
    return x;
  } else if (step.op == Op::kLookUp) {
    x = LookUp(lookups, step.table, BitCast<uint64_t>(x + 0.0), step.constant);
  } else {
    const uint32_t bin = BinOf(operands + step.other, step.count, x);
    x = step.op == Op::kBin ? bin : operands[step.other + step.count + bin].constant;
  }
  return step.float32 ? RoundToFloat32(x) : x;
}

}  // namespace understory
