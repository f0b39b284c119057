#include "server/repository/describe.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "models/base/text.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

constexpr uint32_t kMostExampleColumns = 1000;

v1::ColumnInfo::Kind KindOf(const Column& column) {
  if (column.kind == Column::Kind::kNumber) return v1::ColumnInfo::KIND_NUMBER;
  return column.kind == Column::Kind::kCode ? v1::ColumnInfo::KIND_CODE
                                            : v1::ColumnInfo::KIND_CATEGORY;
}

// Zeros and first categories.
google::protobuf::Struct PlainRecord(const Schema& schema) {
  google::protobuf::Struct record;
  for (const Column& column : schema.columns()) {
    google::protobuf::Value& value = (*record.mutable_fields())[column.name];
    const Vocabulary* vocabulary = column.vocabulary.get();
    if (vocabulary == nullptr || vocabulary->size() == 0) {
      column.takes_text()
          ? value.set_string_value("text")
          : value.set_number_value(std::clamp(0.0, column.rules.low, column.rules.high));
    } else if (column.takes_text()) {
      value.set_string_value(vocabulary->texts()[0]);
    } else {
      const Number& first = vocabulary->numbers()[0];
      value.set_string_value(first.is_integer ? absl::StrCat(first.integer)
                                              : FormatNumber(first.real));
    }
  }
  return record;
}

}  // namespace

v1::Model Describe(const Bundle& bundle, const Plan& plan) {
  const Forest& forest = bundle.model.forest;
  const ModelFacts& facts = bundle.model.facts;
  const Schema& schema = plan.program.schema();
  v1::Model model;
  model.mutable_id()->set_sha256(bundle.sha256);
  model.set_library(facts.library);
  model.set_objective(facts.objective);
  model.set_link(NameOf(plan.link.kind));
  for (const Column& column : schema.columns()) {
    v1::ColumnInfo& info = *model.add_columns();
    info.set_name(column.name);
    info.set_kind(KindOf(column));
    if (column.rules.any()) *info.mutable_rules() = ToMessage(column.rules);
    if (column.vocabulary != nullptr) *info.mutable_vocabulary() = ToMessage(*column.vocabulary);
  }
  model.set_positional(schema.positional());
  model.set_outputs(forest.outputs());
  model.mutable_classes()->Assign(facts.classes.begin(), facts.classes.end());
  model.set_trees(forest.trees().size());
  model.set_splits(forest.splits());
  model.set_depth(forest.depth());
  model.set_resident_bytes(plan.Bytes());
  model.mutable_notes()->Assign(facts.notes.begin(), facts.notes.end());
  if (!plan.unexplainable.empty()) {
    model.add_notes(absl::StrCat("cannot be explained: ", plan.unexplainable));
  }
  if (schema.size() <= kMostExampleColumns) {
    *model.mutable_example_request()->add_records() =
        bundle.serving.examples().empty() ? PlainRecord(schema) : bundle.serving.examples(0);
  }
  return model;
}

}  // namespace understory
