// Writes a batch's reasons as buffers. See ReasonTable in explanation.proto.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "server/replies/replies.h"

namespace understory {
namespace {

class ReasonTableWriter {
 public:
  ReasonTableWriter(const Schema& schema, const ScoredRows& scored, v1::ReasonTable& table)
      : schema_(schema), scored_(scored), table_(table) {}

  void Write() {
    const int64_t count = scored_.query.explain->reasons->count;
    std::vector<int32_t> outcomes(scored_.count(), -1);
    std::vector<int32_t> reasons(scored_.count() * count, -1);
    std::vector<int32_t> withheld;
    std::vector<double> contributions(reasons.size(), kMissing);
    for (int64_t row = 0; row < scored_.count(); ++row) {
      const RowReasons& own = scored_.reasons[row];
      if (!scored_.Rejected(row)) outcomes[row] = OutcomeIndex(own.outcome);
      for (size_t rank = 0; rank < own.reasons.size(); ++rank) {
        const Heading& heading =
            HeadingOf(own.reasons[rank].contributor, own.reasons[rank].wording);
        reasons[row * count + rank] = heading.index;
        contributions[row * count + rank] = own.reasons[rank].contribution;
        for (const auto& [cells, position] : heading.sources) {
          AddCell(*cells, scored_.first + row, position);
        }
      }
      for (size_t rank = 0; rank < own.withheld.size(); ++rank) {
        withheld.resize(reasons.size(), -1);
        withheld[row * count + rank] = HeadingOf(own.withheld[rank], nullptr).index;
      }
    }
    if (outcomes_.empty()) OutcomeIndex("");  // A dictionary cannot be empty.
    table_.set_count(count);
    table_.mutable_outcomes()->set_indices(AsBytes(outcomes));
    table_.set_reasons(AsBytes(reasons));
    table_.set_contributions(AsBytes(contributions));
    table_.set_withheld(AsBytes(withheld));
    table_.mutable_cell_texts()->set_values(std::move(texts_));
    table_.mutable_cell_texts()->set_offsets(AsBytes(offsets_));
    table_.set_cell_kinds(AsBytes(kinds_));
    table_.set_cell_numbers(AsBytes(numbers_));
  }

 private:
  enum CellKind : uint8_t { kNoCell, kText, kNumber, kBoolean };

  struct Heading {
    int32_t index = 0;
    std::vector<std::pair<const Cells*, uint32_t>> sources;  // Where each column's cells were sent.
  };

  int32_t OutcomeIndex(std::string_view outcome) {
    const auto [entry, is_new] = outcomes_.try_emplace(outcome, outcomes_.size());
    if (is_new) AppendText(outcome, *table_.mutable_outcomes());
    return entry->second;
  }

  const Heading& HeadingOf(const Contributor* contributor,
                           const v1::ReasonPolicy::Wording* wording) {
    const auto [entry, is_new] = headings_.try_emplace(contributor);
    if (!is_new) return entry->second;
    entry->second.index = table_.headings_size();
    v1::ReasonTable::Heading& message = *table_.add_headings();
    message.set_name(contributor->name);
    if (wording != nullptr) {
      message.set_code(wording->code());
      message.set_text(wording->text());
    }
    const auto name_of = [&](uint32_t column) -> const std::string& {
      return schema_.columns()[column].name;
    };
    std::vector<uint32_t> columns = contributor->columns;
    std::ranges::sort(columns, {}, name_of);
    for (const uint32_t column : columns) {
      message.add_columns(name_of(column));
      const Place place = scored_.query.rows.place_as_sent(column);
      entry->second.sources.emplace_back(&scored_.query.rows.sources[place.source], place.position);
    }
    return entry->second;
  }

  CellKind AppendNumberText(Number number, DataType type) {
    if (std::isnan(number.real)) return kNoCell;
    if (type == DataType::kBool) {
      texts_ += number.integer != 0 ? "true" : "false";
      return kBoolean;
    }
    if (number.is_integer) {
      char digits[20];
      texts_.append(digits, std::to_chars(digits, std::end(digits), number.integer).ptr);
    } else if (type == DataType::kFloat32) {
      AppendNumber(static_cast<float>(number.real), texts_);
    } else {
      AppendNumber(number.real, texts_);
    }
    const bool is_wide = number.is_integer && std::abs(number.real) >= 0x1p53;
    return is_wide || std::isinf(number.real) ? kText : kNumber;
  }

  void AddCell(const Cells& cells, int64_t row, uint32_t position) {
    Number number;
    if (cells.layout == Layout::kText) {
      const Bytes text = ReadText(cells, row);
      texts_.append(std::string_view(text.data, text.size));
      kinds_.push_back(text.data == nullptr ? kNoCell : kText);
    } else {
      number = ReadNumber(cells, row, position);
      kinds_.push_back(AppendNumberText(number, cells.type));
    }
    offsets_.push_back(texts_.size());
    numbers_.push_back(kinds_.back() == kText ? kMissing : number.real);
  }

  const Schema& schema_;
  const ScoredRows& scored_;
  v1::ReasonTable& table_;
  absl::flat_hash_map<std::string_view, int32_t> outcomes_;
  absl::flat_hash_map<const Contributor*, Heading> headings_;
  std::string texts_;
  std::vector<uint32_t> offsets_ = {0};
  std::vector<uint8_t> kinds_;
  std::vector<double> numbers_;
};

}  // namespace

void WriteReasonTable(const Schema& schema, const ScoredRows& scored, v1::ReasonTable& table) {
  ReasonTableWriter(schema, scored, table).Write();
}

}  // namespace understory
