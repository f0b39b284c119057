// Writes Transform's replies: features in typed blocks, or rows that were decoded from features.
#include <algorithm>
#include <cmath>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "models/batch/row_error.h"
#include "server/replies/replies.h"
#include "server/scoring/faults.h"
#include "understory/v1/training.pb.h"

namespace understory {
namespace {

constexpr int64_t kFieldBytes = 32;  // A record's member, or a block's name, but for the text.
constexpr int64_t kNumberTextBytes = 24;

absl::StatusOr<ReplyCapacity> CapacityOf(const ServedModel& model, const Query& query,
                                         int64_t name_bytes, int64_t value_bytes) {
  const bool as_records = query.records != nullptr;
  const int64_t rows = (BytesForRows(model, query) - (as_records ? 0 : name_bytes)) /
                       (value_bytes + (as_records ? name_bytes : 0) + ProblemBytes(model, query));
  if (rows < 1) return absl::OutOfRangeError("one row's features do not fit in a reply of 4 MiB");
  return ReplyCapacity{rows};
}

// A state that came with the request has no name to give.
Messages AsMessages(std::unique_ptr<v1::TransformResponse> reply) {
  if (reply->model().name().empty()) reply->clear_model();
  return OneMessage(std::move(reply));
}

absl::StatusOr<std::vector<double>> ReadTargets(const Program& label, const Rows& rows,
                                                int64_t first, int64_t count, int64_t rows_before) {
  const Step step = label.SelectAll().steps[0];
  std::vector<double> targets;
  for (int64_t row = first; row < first + count; ++row) {
    const Place place = rows.place(0);
    const CellValue cell =
        ReadCell(step, label.lookups(), rows.sources[place.source], row, place.position);
    if (cell.problem != Problem::kNone) {
      return AtCell(Invalid(CauseOf(MakeFault(0, cell.problem), label, rows, row)),
                    rows_before + row, label.schema().columns()[0].name,
                    static_cast<ErrorKind>(cell.problem));
    }
    targets.push_back(cell.value);
  }
  return targets;
}

// The features that are codes, or else the others.
template <typename T>
void FillBlock(const ScoredRows& scored, bool of_codes, v1::Block& block) {
  if (scored.results.kept) return;
  std::vector<uint32_t> chosen;
  const std::vector<Program::Feature>& features = scored.query.engines->plan->program.features();
  for (uint32_t i = 0; i < features.size(); ++i) {
    if (features[i].is_code != of_codes) continue;
    chosen.push_back(i);
    block.add_names(features[i].name);
  }
  WireArray<T> values(scored.count() * chosen.size());
  T* next = values.data();
  for (int64_t row = 0; row < scored.count(); ++row) {
    const std::span<const double> all = scored.Features(row);
    for (const uint32_t i : chosen) {
      *next++ = static_cast<T>(of_codes && std::isnan(all[i]) ? 0 : all[i]);
    }
  }
  block.set_width(chosen.size());
  block.mutable_dense()->set_type(DataTypeOf<T>());
  block.mutable_dense()->set_values(std::move(values).Release());
}

void FillTargets(const Column& label, const std::vector<double>& targets, v1::Column& column) {
  column.set_name(label.name);
  if (label.vocabulary == nullptr) {
    SetNumbers(*column.mutable_numbers(), targets);
  } else {
    SetNumbers(*column.mutable_numbers(), std::vector<int32_t>(targets.begin(), targets.end()));
  }
}

// A category is text in a batch, since "#na#" must fit among numbers.
absl::Status AppendDecoded(const Column& source, const google::protobuf::Value& value,
                           v1::Column& column) {
  if (source.vocabulary != nullptr) return AppendUntyped(value, *column.mutable_text());
  column.mutable_numbers()->set_type(v1::DATA_TYPE_FLOAT64);
  AppendBytes(value.has_number_value() ? value.number_value()
                                       : ParseDouble(value.string_value()).value_or(kMissing),
              *column.mutable_numbers()->mutable_values());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ReplyCapacity> CapacityForFeatures(const ServedModel& model, const Query& query) {
  const v1::Preprocessing::Label& label = model.transformer().state().label();
  int64_t name_bytes = kFieldBytes + std::ssize(label.name());
  int64_t value_bytes = 8;
  for (const Program::Feature& feature : model.transformer().program().features()) {
    name_bytes += kFieldBytes + std::ssize(feature.name);
    value_bytes += feature.is_code ? 4 : 8;
  }
  return CapacityOf(model, query, name_bytes, value_bytes);
}

absl::StatusOr<ReplyCapacity> CapacityForDecoded(const ServedModel& model, const Query& query,
                                                 const Decoder& decoder) {
  int64_t name_bytes = 0;
  int64_t value_bytes = 0;
  for (const Decoder::Inverse& inverse : decoder.inverses()) {
    name_bytes += kFieldBytes + std::ssize(inverse.column.name);
    int64_t longest = kNumberTextBytes;
    if (const Vocabulary* vocabulary = inverse.column.vocabulary.get()) {
      for (const std::string& text : vocabulary->texts()) {
        longest = std::max(longest, std::ssize(text));
      }
    }
    value_bytes += longest + 4;
  }
  return CapacityOf(model, query, name_bytes, value_bytes);
}

absl::StatusOr<Messages> WriteFeatures(const ServedModel& model, const ScoredRows& scored,
                                       const std::optional<Rows>& labels) {
  const Query& query = scored.query;
  auto reply = std::make_unique<v1::TransformResponse>();
  const Column* label = nullptr;
  std::vector<double> targets;
  if (labels) {
    const Program& reader = *model.transformer().label();
    label = reader.schema().columns().data();
    ASSIGN_OR_RETURN(targets,
                     ReadTargets(reader, *labels, scored.first, scored.count(), query.first_row));
  }
  if (query.records == nullptr) {
    FillBlock<int32_t>(scored, true, *reply->mutable_categories());
    FillBlock<double>(scored, false, *reply->mutable_continuous());
    if (label != nullptr) FillTargets(*label, targets, *reply->mutable_targets());
  }
  const std::vector<Program::Feature>& features = model.transformer().program().features();
  for (int64_t row = 0; query.records != nullptr && row < scored.count(); ++row) {
    auto& fields = *reply->add_records()->mutable_fields();
    if (scored.Rejected(row)) continue;
    for (size_t i = 0; i < features.size(); ++i) {
      fields[features[i].name] = ValueOf({scored.Features(row)[i]});
    }
    if (label != nullptr) fields[label->name] = ValueOf({targets[row]});
  }
  WriteHeading(model, scored, true, *reply);
  return AsMessages(std::move(reply));
}

absl::StatusOr<Messages> WriteDecoded(const ServedModel& model, const Query& query,
                                      const Decoder& decoder, int64_t first, int64_t count) {
  auto reply = std::make_unique<v1::TransformResponse>();
  *reply->mutable_model() = model.id();
  reply->mutable_rows()->set_first(query.first_row + first);
  reply->mutable_rows()->set_count(count);
  if (query.records == nullptr) {
    reply->mutable_decoded()->set_rows(count);
    for (const Decoder::Inverse& inverse : decoder.inverses()) {
      reply->mutable_decoded()->add_columns()->set_name(inverse.column.name);
    }
  }
  for (int64_t row = first; row < first + count; ++row) {
    if (query.records != nullptr) reply->add_records();
    int index = 0;
    for (const Decoder::Inverse& inverse : decoder.inverses()) {
      ASSIGN_OR_RETURN(google::protobuf::Value value,
                       decoder.Decode(inverse, query.rows, row, query.first_row));
      if (query.records != nullptr) {
        (*reply->mutable_records(row - first)->mutable_fields())[inverse.column.name] =
            std::move(value);
      } else {
        RETURN_IF_ERROR(AppendDecoded(inverse.column, value,
                                      *reply->mutable_decoded()->mutable_columns(index++)));
      }
    }
  }
  return AsMessages(std::move(reply));
}

}  // namespace understory
