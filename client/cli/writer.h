// Writers turn the answers for a run of rows into the bytes of one output format.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cli/reasons_view.h"
#include "client/columns/columns.h"
#include "understory/v1/inference.pb.h"
#include "understory/v1/models.pb.h"

namespace understory::cli {

// In ResultBatch.pair_columns, where a row's pairs have run out.
inline constexpr uint32_t kNoPair = UINT32_MAX;

// Describes what is written, in so far as that is the same for all rows.
struct Report {
  const v1::Model& model;
  bool explains = false;
  bool numbered = false;      // The rows are a sample, so each must say which it is.
  bool has_problems = false;  // Rows can be flagged or rejected.
  int64_t top_pairs = 0;      // 0 for whole matrices.
  std::vector<uint32_t> pair_outputs;
  int64_t reasons = 0;  // The most that a row has; 0 unless they stand in place of contributions.
  std::vector<std::string> kept;
  std::optional<v1::ModelVersion> recorded;  // Set if each row is to name the model.

  // These are filled in from the first reply.
  v1::Unit unit = v1::UNIT_MARGIN;
  bool rescaled = false;
  std::vector<std::string> names;  // The contributors' names.
  std::vector<int> columns;        // Each contributor's column in the model, or -1.
};

// A run of rows, whose buffers have been checked against the report.
struct Answers {
  std::span<const v1::RowProblem> ProblemsOf(int64_t row) const;
  // A rejected row has one problem, and no answers.
  bool Rejected(int64_t row) const;

  int64_t first = 0;  // How many rows came before these.
  int64_t count = 0;
  const v1::ResultBatch& batch;
  std::span<const v1::RowProblem> problems;  // In order.
  std::optional<ReasonsView> reasons;
  Kept kept;
  // What was sent, by row and column; for charts alone.
  std::function<std::string(int64_t, int)> cell_text;
};

// A writer keeps a reference to its report. It gets at least one run, which may have no rows.
class Writer {
 public:
  using Append = std::function<absl::Status(std::string_view)>;

  virtual ~Writer() = default;
  virtual absl::Status Write(const Answers& answers) = 0;
  virtual absl::Status Finish() { return absl::OkStatus(); }
};

// These two write the same columns. printer.h has the formats that go row by row.
std::unique_ptr<Writer> MakeCsvWriter(const Report& report, Writer::Append append);
absl::StatusOr<std::unique_ptr<Writer>> MakeParquetWriter(const Report& report,
                                                          Writer::Append append);

// Returns the kept columns' names in the output, where "input:" goes before one that is `taken`.
std::vector<std::string> KeptNames(const Report& report, std::span<const std::string> taken);
absl::StatusOr<std::vector<TextCells>> KeptTexts(const Answers& answers);

// Returns text such as "age: out_of_range; race: unseen", or a rejected row's column and error.
std::string ProblemsText(std::span<const v1::RowProblem> problems);
const char* NameOf(v1::RowProblem::Kind kind);
const char* NameOf(v1::Unit unit);

}  // namespace understory::cli
