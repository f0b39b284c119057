// Reads a command's rows as batches, either all of them or a sample, and shows a progress bar.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/command.h"
#include "client/cli/progress.h"
#include "client/files/row_files.h"

namespace understory::cli {

// Describes a column that is sent as text, and whose type is left for the server to infer.
v1::ColumnInfo UntypedColumn(const std::string& name);

class Input {
 public:
  struct Source {
    std::vector<std::string> paths;
    FileOptions options;
    std::string label;  // Columns that become the batches' labels and weights, if they are named.
    std::string weight;
    int64_t sample = 0;
    uint64_t seed = 0;
    std::string by;  // One of the kept columns, which becomes the batches' groups.
  };

  static Source SourceOf(const Command& command);

  Input(Source source, v1::Model model);

  // See RowFiles::ColumnNames. Before the first batch, the model may be changed to suit.
  absl::StatusOr<std::vector<std::string>> ColumnNames() { return files_.ColumnNames(); }
  v1::Model& model() { return model_; }

  bool IsTyped() const { return files_.IsTyped(); }

  absl::StatusOr<bool> Next(v1::Batch& batch);
  // See RowFiles::kept.
  const Kept& kept() const { return sample_ && rows_ > 0 ? sampled_kept_ : files_.kept(); }

  // Reports which columns held categories that training never saw, given their counts by name.
  void NoteUnseen(const std::map<std::string, uint64_t>& unseen) const;

  // Reports the unseen categories that the file reader noticed. `whose` starts each message.
  void NoteUnseenExamples(std::string_view whose) const;

  // An error counts rows through all the files, or the sample. This adds where its row is.
  absl::Status Locate(const absl::Status& status) const;

 private:
  absl::Status AddExtraColumns();
  absl::StatusOr<bool> Read(v1::Batch& batch);
  absl::Status TakeGroups(v1::Batch& batch) const;
  absl::Status TakeWeights(v1::Batch& batch);
  absl::StatusOr<std::deque<FileRows>> ReadSample();

  const Source source_;
  v1::Model model_;
  RowFiles files_;
  Progress progress_;
  bool started_ = false;
  std::optional<int> shared_weight_;  // The weight's column, if the model takes that too.
  int64_t rows_ = 0;
  std::optional<std::deque<FileRows>> sample_;
  Kept sampled_kept_;
};

// Returns the options that the flags ask for, with the background's rows if they name a file.
absl::StatusOr<v1::ExplainOptions> ExplainOptionsOf(const Command& command, const v1::Model& model);

// `top` is the number of pairs to ask for if the flags give none.
v1::PairOptions PairOptionsOf(const ExplainFlags& flags, uint32_t top);

}  // namespace understory::cli
