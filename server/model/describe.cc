#include "server/model/describe.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "models/base/text.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

constexpr uint32_t kMostExampleColumns = 1000;

v1::ColumnInfo::Kind KindOf(const Column& column) {
  if (column.kind == Column::Kind::kNumber) return v1::ColumnInfo::KIND_NUMBER;
  if (column.kind == Column::Kind::kDate) return v1::ColumnInfo::KIND_DATE;
  return column.kind == Column::Kind::kCode ? v1::ColumnInfo::KIND_CODE
                                            : v1::ColumnInfo::KIND_CATEGORY;
}

v1::ColumnInfo InfoOf(const Program& program, uint32_t index) {
  const Column& column = program.schema().columns()[index];
  v1::ColumnInfo info;
  info.set_name(column.name);
  info.set_kind(KindOf(column));
  info.set_type(static_cast<v1::ValueType>(column.type));
  info.set_clock_time(column.clock_time);
  if (column.rules.any()) *info.mutable_rules() = ToMessage(column.rules);
  if (column.vocabulary == nullptr) return info;
  *info.mutable_vocabulary() = ToMessage(*column.vocabulary);
  const Policy applied = program.reader(index).rules.unseen;
  if (applied == Policy::kAllow) info.mutable_rules()->set_unseen(v1::ColumnRules::POLICY_ALLOW);
  // Flagging by default is told apart from a rule that the owner set.
  if (applied != column.rules.unseen && info.has_rules()) info.mutable_rules()->clear_unseen();
  return info;
}

// Leaves `names` empty if the items are named as the columns are.
template <typename Item>
void SetNames(const std::vector<Item>& items, const Schema& schema,
              google::protobuf::RepeatedPtrField<std::string>& names) {
  if (std::ranges::equal(items, schema.columns(), {}, &Item::name, &Column::name)) return;
  for (const Item& item : items) *names.Add() = item.name;
}

void AddNotes(const CompiledModel& compiled, const Devices& devices, v1::Model& model) {
  const Plan& plan = compiled.plan();
  model.mutable_notes()->Assign(compiled.facts.notes.begin(), compiled.facts.notes.end());
  if (!plan.unexplainable.empty()) {
    model.add_notes(absl::StrCat("cannot be explained: ", plan.unexplainable));
  }
  for (const auto& [name, background] : compiled.groupings[0].backgrounds) {
    if (background->walked_trees == 0) continue;
    model.add_notes(absl::StrCat("background ", Quote(name), " has no tables for ",
                                 Count(background->walked_trees, "tree"),
                                 ", whose cost grows with its rows"));
  }
  const Engines& engines = *compiled.engines();
  if (engines.gpu == nullptr || devices.options().gpu_required) return;
  for (const Task task : {Task::kPredict, Task::kExplain}) {
    const double rows =
        engines.gpu_from[static_cast<int>(task)] / engines.cost.RowNanoseconds(task);
    model.add_notes(absl::StrCat(task == Task::kPredict ? "predicts" : "explains",
                                 std::isinf(rows)
                                     ? " on the CPU, which was the quicker at every size"
                                     : " on the GPU from " + Count(std::llround(rows), "row")));
  }
}

std::string MarginScale(const Bundle& bundle) {
  using enum Link::Kind;
  const Link link = bundle.output.link();
  const ModelFacts& facts = bundle.model.facts;
  const bool is_plain = link.kind == kIdentity || link.kind == kSorted;
  const std::string value =
      bundle.serving.output().target_steps().empty() ? "predicted value" : "transformed value";
  const std::string scale = link.scale != 1         ? "raw score"
                            : link.kind == kSigmoid ? "log-odds"
                            : link.kind == kSoftmax ? "logit"
                            : link.kind == kExp     ? "log of the " + value
                            : !is_plain             ? "raw score"
                            : facts.classes.empty() ? value
                            : facts.class_shares    ? "probability"
                                                    : "raw score";
  return bundle.output.calibrates() ? "uncalibrated " + scale : scale;
}

void AddExplanations(const v1::Serving& serving, const CompiledModel& compiled, v1::Model& model) {
  for (const Grouping& grouping : compiled.groupings) {
    v1::GroupingInfo& info = *model.add_groupings();
    info.set_name(grouping.name);
    SetNames(grouping.contributors(), compiled.schema(), *info.mutable_names());
    for (const auto& [contributor, feature] : grouping.valued) {
      info.add_valued(grouping.contributors()[contributor].name);
    }
  }
  const Attributed::Values baseline = compiled.MarginsFor({compiled.plan().baseline}).values;
  if (compiled.plan().unexplainable.empty()) {
    model.mutable_baseline()->Assign(baseline.begin(), baseline.end());
  }
  for (const auto& [name, rows] : compiled.backgrounds) model.add_backgrounds(name);
  model.set_default_background(serving.default_background());
  if (serving.has_reasons()) *model.mutable_reasons() = serving.reasons();
}

}  // namespace

v1::Model Describe(const Transformer& transformer, const Devices& devices) {
  const Schema& schema = transformer.schema();
  v1::Model model;
  for (uint32_t i = 0; i < schema.size(); ++i) {
    *model.add_columns() = InfoOf(transformer.program(), i);
  }
  model.set_positional(schema.positional());
  const std::vector<Program::Feature>& features = transformer.program().features();
  if (transformer.state().features().empty()) {
    SetNames(features, schema, *model.mutable_features());
  } else {
    for (const Program::Feature& feature : features) model.add_features(feature.name);
  }
  const std::optional<Program>& label = transformer.label();
  if (label) *model.mutable_label() = InfoOf(*label, 0);
  model.set_device((transformer.engines().gpu ? *devices.options().gpu : devices.cpu()).name);
  return model;
}

v1::Model Describe(const Bundle& bundle, const Scorer& scorer, const Devices& devices) {
  const CompiledModel& compiled = scorer.model();
  const Forest& forest = bundle.model.forest;
  const ModelFacts& facts = compiled.facts;
  v1::Model model = Describe(scorer.transformer(), devices);
  model.mutable_id()->set_sha256(bundle.sha256);
  model.set_library(facts.library);
  model.set_objective(facts.objective);
  model.set_link(NameOf(compiled.output.link().kind));
  model.set_margin_scale(MarginScale(bundle));
  model.set_outputs(compiled.outputs());
  model.set_exposure(bundle.serving.exposure());
  model.set_offset(bundle.serving.offset());
  if (bundle.serving.has_recourse()) *model.mutable_recourse() = bundle.serving.recourse();
  if (bundle.serving.has_origin()) *model.mutable_origin() = bundle.serving.origin();
  model.mutable_classes()->Assign(facts.classes.begin(), facts.classes.end());
  if (!facts.classes.empty()) model.set_class_type(static_cast<v1::ValueType>(facts.class_type));
  model.set_bundle_sets_threshold(bundle.serving.output().has_threshold());
  model.set_probabilities(compiled.gives_probabilities);
  if (facts.classes.size() == 2) model.set_threshold(compiled.output.threshold());
  if (compiled.output.has_points()) *model.mutable_points() = bundle.serving.output().points();
  model.set_trees(forest.trees().size());
  model.set_splits(forest.splits());
  model.set_depth(forest.depth());
  model.set_resident_bytes(compiled.memory.bytes());
  AddExplanations(bundle.serving, compiled, model);
  AddNotes(compiled, devices, model);
  if (scorer.schema().size() > kMostExampleColumns) return model;
  if (const auto example = MakeExample(bundle.serving, scorer)) {
    *model.mutable_example_request()->add_records() = *example;
  }
  return model;
}

}  // namespace understory
