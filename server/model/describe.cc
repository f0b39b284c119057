#include "server/model/describe.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "models/base/text.h"
#include "models/batch/wire.h"
#include "server/model/example.h"

namespace understory {
namespace {

constexpr uint32_t kMostExampleColumns = 1000;

v1::ColumnInfo::Kind KindOf(const Column& column) {
  if (column.kind == Column::Kind::kNumber) return v1::ColumnInfo::KIND_NUMBER;
  if (column.kind == Column::Kind::kDate) return v1::ColumnInfo::KIND_DATE;
  return column.kind == Column::Kind::kCode ? v1::ColumnInfo::KIND_CODE
                                            : v1::ColumnInfo::KIND_CATEGORY;
}

v1::ColumnInfo InfoOf(const Column& column) {
  v1::ColumnInfo info;
  info.set_name(column.name);
  info.set_kind(KindOf(column));
  info.set_type(static_cast<v1::ValueType>(column.type));
  if (column.rules.any()) *info.mutable_rules() = ToMessage(column.rules);
  if (column.vocabulary != nullptr) *info.mutable_vocabulary() = ToMessage(*column.vocabulary);
  return info;
}

// Leaves `names` empty if the items are named as the columns are.
template <typename Item>
void SetNames(const std::vector<Item>& items, const Schema& schema,
              google::protobuf::RepeatedPtrField<std::string>& names) {
  if (std::ranges::equal(items, schema.columns(), {}, &Item::name, &Column::name)) return;
  for (const Item& item : items) *names.Add() = item.name;
}

void AddNotes(const ServedModel& served, const Resources& resources, v1::Model& model) {
  const Plan& plan = served.plan();
  model.mutable_notes()->Assign(served.facts.notes.begin(), served.facts.notes.end());
  if (!plan.unexplainable.empty()) {
    model.add_notes(absl::StrCat("cannot be explained: ", plan.unexplainable));
  }
  for (const auto& [name, background] : served.groupings[0].backgrounds) {
    if (background->walked_trees == 0) continue;
    model.add_notes(absl::StrCat("background ", Quote(name), " has no tables for ",
                                 Count(background->walked_trees, "tree"),
                                 ", whose cost grows with its rows"));
  }
  if (served.plain()->gpu == nullptr || resources.gpu_required) return;
  for (const Task task : {Task::kPredict, Task::kExplain}) {
    const double rows = served.gpu_from[static_cast<int>(task)] / served.cost->RowNanoseconds(task);
    model.add_notes(absl::StrCat(task == Task::kPredict ? "predicts" : "explains",
                                 std::isinf(rows)
                                     ? " on the CPU, which was the quicker at every size"
                                     : " on the GPU from " + Count(std::llround(rows), "row")));
  }
}

void AddExplanations(const v1::Serving& serving, const ServedModel& served, v1::Model& model) {
  for (const Grouping& grouping : served.groupings) {
    v1::GroupingInfo& info = *model.add_groupings();
    info.set_name(grouping.name);
    SetNames(grouping.accounts(), served.schema(), *info.mutable_names());
  }
  for (const auto& [name, rows] : served.backgrounds) model.add_backgrounds(name);
  model.set_default_background(serving.default_background());
  if (serving.has_reasons()) *model.mutable_reasons() = serving.reasons();
}

}  // namespace

v1::Model Describe(const Bundle& bundle, const ServedModel& served, const Resources& resources) {
  const Forest& forest = bundle.model.forest;
  const ModelFacts& facts = served.facts;
  const Schema& schema = served.schema();
  v1::Model model;
  model.mutable_id()->set_sha256(bundle.sha256);
  model.set_library(facts.library);
  model.set_objective(facts.objective);
  model.set_link(NameOf(forest.link().kind));
  for (const Column& column : schema.columns()) *model.add_columns() = InfoOf(column);
  model.set_positional(schema.positional());
  for (const v1::Preprocessing::Feature& feature : served.preprocessing.features()) {
    model.add_features(feature.name());
  }
  if (model.features().empty()) {
    SetNames(served.plan().program.features(), schema, *model.mutable_features());
  }
  if (served.label) *model.mutable_label() = InfoOf(served.label->schema().columns()[0]);
  model.set_outputs(forest.outputs());
  model.mutable_classes()->Assign(facts.classes.begin(), facts.classes.end());
  if (!facts.classes.empty()) model.set_class_type(static_cast<v1::ValueType>(facts.class_type));
  model.set_bundle_sets_threshold(bundle.serving.output().has_threshold());
  model.set_probabilities(served.gives_probabilities);
  if (facts.classes.size() == 2) model.set_threshold(served.output.threshold());
  if (served.output.has_points()) *model.mutable_points() = bundle.serving.output().points();
  model.set_trees(forest.trees().size());
  model.set_splits(forest.splits());
  model.set_depth(forest.depth());
  model.set_resident_bytes(served.memory.bytes());
  model.set_device(served.plain()->gpu != nullptr && resources.gpu ? resources.gpu->name
                                                                   : resources.cpu.name);
  AddExplanations(bundle.serving, served, model);
  AddNotes(served, resources, model);
  if (schema.size() > kMostExampleColumns) return model;
  if (const auto example = MakeExample(bundle.serving, served)) {
    *model.mutable_example_request()->add_records() = *example;
  }
  return model;
}

}  // namespace understory
