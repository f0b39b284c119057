// One step of the straight-line program that turns columns into features, for one row.
//
// Step i leaves its result in register i, a float64 in which NaN means missing. Every back end runs
// these very functions. To add an operation, give it an Op and a case in Compute.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"
#include "models/batch/cells.h"
#include "models/batch/rules.h"
#include "models/preprocessing/lookup.h"

namespace understory {

enum class Op : uint8_t {
  // `input` is a column.
  kReadNumber,
  kReadCategory,      // The category's code, through `table`; missing if it is unseen.
  kReadRealCategory,  // The same for a vocabulary of reals.
  kReadHash,          // CatBoost's 32-bit hash of the text.
  // `input` is a register.
  kFill,         // Missing becomes `constant`.
  kMarkMissing,  // `constant` becomes missing.
  kIsMissing,    // 1 or 0.
  kAdd,
  kDivide,
  // `input` is the first of `count` operands.
  kStatistic,  // CatBoost's statistic of a combination, from `table`; `constant` if it is new.
};

struct Step {
  UNDERSTORY_HOST_DEVICE bool reads_column() const { return op <= Op::kReadHash; }

  Op op = Op::kReadNumber;
  bool float32 = false;  // The result is rounded to float32, which equals computing in float32.
  uint32_t input = 0;
  uint32_t count = 0;  // Reading a category: the size of the vocabulary.
  LookupTable table;
  double constant = 0;  // Reading a category: the code of the empty text, or NaN.
  Rules rules;          // Reading: the column's,
  uint32_t flag = 0;    // and if they flag, its place among the columns that do.
};

// One member of the combination that a kStatistic step looks up.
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
  return {.value = code, .problem = std::isnan(code) ? Problem::kUnseen : Problem::kNone};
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
    return {.value = static_cast<double>(CityHash(text.data, text.size) & UINT32_MAX),
            .problem = text.size == 0 ? Problem::kMissing : Problem::kNone};
  }
  if (text.size == 0) {
    const double code = text.data == nullptr ? kMissing : step.constant;
    return {.value = code, .problem = std::isnan(code) ? Problem::kMissing : Problem::kNone};
  }
  const double code = LookUp(lookups, step.table, text);
  return {.value = code, .problem = std::isnan(code) ? Problem::kUnseen : Problem::kNone};
}

// Runs a step that reads one register.
UNDERSTORY_HOST_DEVICE double Compute(const Step& step, double x) {
  switch (step.op) {
    case Op::kFill:
      if (std::isnan(x)) x = step.constant;
      break;
    case Op::kMarkMissing:
      if (RoundToFloat32(x) == step.constant) x = kMissing;
      break;
    case Op::kIsMissing:
      return std::isnan(x) ? 1 : 0;
    case Op::kAdd:
      x += step.constant;
      break;
    case Op::kDivide:
      x /= step.constant;
      break;
    default:
      break;
  }
  return step.float32 ? RoundToFloat32(x) : x;
}

// Runs a kStatistic step. The row's register i is at registers[i * pitch].
UNDERSTORY_HOST_DEVICE double Statistic(const Step& step, const Operand* operands, Lookups lookups,
                                        const double* registers, int64_t pitch) {
  constexpr uint64_t kMultiplier = 0x4906ba494954cb65;
  uint64_t key = 0;
  for (uint32_t i = 0; i < step.count; ++i) {
    const Operand& operand = operands[step.input + i];
    const double x = registers[operand.input * pitch];
    int64_t member = operand.kind == Operand::Kind::kEquals ? x == operand.constant
                                                            : RoundToFloat32(x) > operand.constant;
    if (operand.kind == Operand::Kind::kAboveOrMissing && std::isnan(x)) member = 1;
    if (operand.kind == Operand::Kind::kHash && !std::isnan(x)) {
      member = static_cast<int32_t>(static_cast<uint32_t>(x));
    }
    key = kMultiplier * (key + kMultiplier * member);
  }
  const double found = LookUp(lookups, step.table, key);
  return std::isnan(found) ? step.constant : found;
}

}  // namespace understory
