// The first half of the encode stage: runs the preprocessing steps, each over all of a block's
// rows, from the caller's cells to the registers that hold the features.
namespace encode {

// Does ReadCell's work for dense numbers with no rules to apply. Returns how many are missing.
template <typename T>
uint32_t ReadFloats(const Cells& cells, int64_t first, int64_t count, bool float32, double* out) {
  uint32_t missing = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto value = static_cast<double>(LoadAt<T>(cells.values, first + i * cells.width));
    out[i] = float32 ? RoundToFloat32(value) : value;
    missing += std::isnan(value);
  }
  return missing;
}

// Returns how many cells are missing, or nothing if they must be read one by one.
std::optional<uint32_t> ReadPlainly(const Step& step, const Cells& cells, int64_t first,
                                    int64_t count, double* out) {
  if (step.op != Op::kReadNumber || step.rules.out_of_range != Policy::kAllow ||
      cells.layout != Layout::kDense || cells.validity != nullptr || cells.has_sentinel) {
    return std::nullopt;
  }
  const auto read = cells.type == DataType::kFloat32   ? ReadFloats<float>
                    : cells.type == DataType::kFloat64 ? ReadFloats<double>
                    : cells.type == DataType::kInt64   ? ReadFloats<int64_t>
                                                       : nullptr;
  if (read == nullptr) return std::nullopt;
  const uint32_t missing = read(cells, first, count, step.float32, out);
  if (missing > 0 && step.rules.missing != Policy::kAllow) return std::nullopt;
  return missing;
}

void ReadColumn(const Step& step, Lookups lookups, const KnownCodes& known_codes, const Part& part,
                int64_t flags, double* out, Fault* faults) {
  const auto [source, position] = part.rows->place(step.input);
  const Cells& cells = part.rows->sources[source];
  if (const std::optional<uint32_t> missing =
          ReadPlainly(step, cells, part.first * cells.width + position, part.count, out)) {
    if (*missing > 0) part.results->AddCounts(step.input, {.missing = *missing});
    return;
  }
  const auto found =
      cells.layout == Layout::kText ? known_codes.find(step.input) : known_codes.end();
  const ShortTexts* known = found == known_codes.end() ? nullptr : &found->second;
  const int64_t strings = cells.indices != nullptr ? cells.dictionary_size : part.rows->count;
  const char* end =
      known == nullptr ? nullptr : cells.values + LoadAt<uint32_t>(cells.offsets, strings);
  ColumnCounts counts;
  for (int64_t i = 0; i < part.count; ++i) {
    const uint32_t code =
        known == nullptr ? ShortTexts::kAbsent : known->Find(ReadText(cells, part.first + i), end);
    const CellValue cell = code != ShortTexts::kAbsent
                               ? CellValue{static_cast<double>(code)}
                               : ReadCell(step, lookups, cells, part.first + i, position);
    out[i] = cell.value;
    if (cell.problem == Problem::kNone) continue;
    counts.Note(cell.problem);
    const Policy policy = step.rules.For(cell.problem);
    if (policy == Policy::kFlag) {
      part.results->flags[(part.at + i) * flags + step.flag] = cell.problem;
    }
    if (policy == Policy::kReject) {
      faults[i] = std::min(faults[i], MakeFault(step.input, cell.problem));
    }
  }
  if (counts != ColumnCounts{}) part.results->AddCounts(step.input, counts);
}

// Runs the step if its operation is kOp. A constant operation lets the compiler vectorise the loop.
template <Op kOp>
[[gnu::flatten]] bool RunIfIs(const Step& step, Block block, double* HWY_RESTRICT out) {
  if (step.op != kOp) return false;
  const double* in = &block.registers[size_t{step.input} * kBlockRows];
  const double constant = step.constant;
  const bool float32 = step.float32;
  for (int row = 0, rows = block.rows; row < rows; ++row) {
    const double value = Compute(kOp, in[row], constant);
    out[row] = float32 ? RoundToFloat32(value) : value;
  }
  return true;
}

bool RunCommonStep(const Step& step, Block block, double* out) {
  return step.is_simple() &&
         (RunIfIs<Op::kAdd>(step, block, out) || RunIfIs<Op::kSubtract>(step, block, out) ||
          RunIfIs<Op::kDivide>(step, block, out) || RunIfIs<Op::kFill>(step, block, out) ||
          RunIfIs<Op::kEquals>(step, block, out) || RunIfIs<Op::kMarkMissing>(step, block, out) ||
          RunIfIs<Op::kCheck>(step, block, out) || RunIfIs<Op::kLog>(step, block, out) ||
          RunIfIs<Op::kLog1p>(step, block, out) || RunIfIs<Op::kLog10>(step, block, out));
}

// Runs a kStatistic step for all rows. Their entries in its table are seldom in the cache, so all
// are prefetched before any is read.
void RunStatistic(const Step& step, std::span<const Operand> operands, Lookups lookups, Block block,
                  double* HWY_RESTRICT out) {
  uint64_t keys[kBlockRows];
  for (uint32_t i = 0; i < step.count; ++i) {
    const Operand operand = operands[step.input + i];
    const double* in = block.registers + size_t{operand.input} * kBlockRows;
    for (int row = 0; row < block.rows; ++row) {
      keys[row] = WithMember(i == 0 ? 0 : keys[row], operand, in[row]);
    }
  }
  for (int row = 0; row < block.rows; ++row) {
    hwy::Prefetch(lookups.entries + step.table.first +
                  (FirstProbe(keys[row]) & (step.table.size - 1)));
  }
  for (int row = 0; row < block.rows; ++row) {
    out[row] = LookUp(lookups, step.table, keys[row], step.constant);
  }
}

void RunSteps(const Plan& plan, const StepList& list, const KnownCodes& known_codes,
              std::span<const Part> parts, Block block) {
  const Lookups lookups = plan.program.lookups();
  std::fill_n(block.faults, block.rows, kNoFault);
  double* out = block.registers;
  for (const Step& step : list.steps) {
    if (step.reads_column()) {
      int64_t at = 0;
      for (const Part& part : parts) {
        ReadColumn(step, lookups, known_codes, part, list.flagged.size(), out + at,
                   block.faults + at);
        at += part.count;
      }
    } else if (step.op == Op::kStatistic && block.rows > 1) {
      RunStatistic(step, list.operands, lookups, block, out);
    } else if (!RunCommonStep(step, block, out)) {
      for (int row = 0; row < block.rows; ++row) {
        out[row] = Evaluate(step, list.operands.data(), lookups, &block.registers[row], kBlockRows);
      }
    }
    for (int row = 0; step.op == Op::kCheck && row < block.rows; ++row) {
      block.faults[row] = std::min(block.faults[row], FaultOfCheck(step, out[row]));
    }
    out += kBlockRows;
  }
}

}  // namespace encode
