// Reads LIBSVM rows, "label index:value index:value", with indices from 0. The label and any qid
// are ignored, and a categorical column holds codes.
#include <algorithm>
#include <vector>

#include "absl/strings/str_split.h"
#include "client/files/row_readers.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"

namespace understory {
namespace {

class LibsvmReader final : public RowReader {
 public:
  LibsvmReader(TextInput& input, uint32_t width, int64_t batch_bytes)
      : input_(input), width_(width), batch_bytes_(batch_bytes) {}

  absl::StatusOr<bool> Fill() override {
    for (std::string_view line;
         4 * std::ssize(offsets_) + 12 * std::ssize(values_) < batch_bytes_;) {
      ASSIGN_OR_RETURN(const bool more, input_.ReadLine(line));
      if (!more) return false;
      RETURN_IF_ERROR(At(AddRow(line.substr(0, line.find('#'))), "line ", input_.line_number()));
    }
    return true;
  }

  FileRows Take() override {
    v1::Batch batch;
    batch.set_rows(offsets_.size() - 1);
    v1::Block& block = *batch.add_blocks();
    block.set_width(width_);
    block.mutable_sparse()->set_offsets(AsBytes(offsets_));
    block.mutable_sparse()->set_indices(AsBytes(indices_));
    SetNumbers(*block.mutable_sparse()->mutable_values(), values_).set_codes(true);
    offsets_ = {0};
    indices_.clear();
    values_.clear();
    return {std::move(batch)};
  }

 private:
  absl::Status AddRow(std::string_view line) {
    row_.clear();
    int words = 0;
    for (const std::string_view word :
         absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
      const size_t colon = word.find(':');
      const bool is_label = words++ == 0 && colon == std::string_view::npos &&
                            ParseDouble(word.substr(0, word.find(','))).has_value();
      if (is_label || word.starts_with("qid:")) continue;
      const std::optional<int64_t> index = ParseInteger(word.substr(0, colon));
      const std::optional<double> value = ParseDouble(word.substr(colon + 1));
      if (colon == std::string_view::npos || !index || !value) {
        return Invalid(Quote(word), " is not index:value");
      }
      if (*index < 0 || *index >= width_) {
        return Invalid("index ", *index, " is outside the model's ", Count(width_, "column"),
                       ", which count from 0");
      }
      row_.emplace_back(*index, *value);
    }
    if (words == 0) return absl::OkStatus();
    constexpr auto kIndex = &std::pair<uint32_t, double>::first;
    std::ranges::sort(row_, {}, kIndex);
    if (const auto twice = std::ranges::adjacent_find(row_, {}, kIndex); twice != row_.end()) {
      return Invalid("index ", twice->first, " appears twice");
    }
    for (const auto& [index, value] : row_) {
      indices_.push_back(index);
      values_.push_back(value);
    }
    offsets_.push_back(indices_.size());
    return absl::OkStatus();
  }

  TextInput& input_;
  const uint32_t width_;
  const int64_t batch_bytes_;
  std::vector<std::pair<uint32_t, double>> row_;
  std::vector<uint32_t> offsets_ = {0};
  std::vector<uint32_t> indices_;
  std::vector<double> values_;
};

}  // namespace

std::unique_ptr<RowReader> OpenLibsvm(TextInput& input, const v1::Model& model,
                                      int64_t batch_bytes) {
  return std::make_unique<LibsvmReader>(input, model.columns_size(), batch_bytes);
}

}  // namespace understory
