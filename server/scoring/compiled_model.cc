#include "server/scoring/compiled_model.h"

#include <algorithm>

#include "models/base/status.h"
#include "models/base/text.h"
#include "server/scoring/explain_settings.h"

namespace understory {
namespace {

constexpr int64_t kCompilingSplitBytes = 100;

template <typename Value>
std::map<std::string, const Value*> ByName(const google::protobuf::Map<std::string, Value>& map) {
  std::map<std::string, const Value*> sorted;
  for (const auto& [name, value] : map) sorted[name] = &value;
  return sorted;
}

class ModelCompiler {
 public:
  ModelCompiler(Bundle& bundle, const Resources& resources, CompiledModel& model)
      : bundle_(bundle), resources_(resources), model_(model), passing_(resources.memory) {}

  absl::Status Compile(const std::string& place) {
    const std::string serving = place + "/serving.json";
    ASSIGN_OR_RETURN(const std::shared_ptr<Engines> engines, At(LoadOnCpu(bundle_.model), place));
    RETURN_IF_ERROR(At(AddGrouping("columns", engines, false), place));
    RETURN_IF_ERROR(At(AddGrouping("features", engines, true), place));
    RETURN_IF_ERROR(At(CheckProbes(bundle_.serving, model_), serving, ": probes"));
    ASSIGN_OR_RETURN(examples_,
                     At(CheckRecords(bundle_.serving.examples(), model_), serving, ": examples"));
    RETURN_IF_ERROR(At(engines->Warm(examples_, model_.name, resources_.devices), place));
    RETURN_IF_ERROR(FindCrossover(*engines, model_.name, resources_.devices));
    model_.gpu_failure = engines->gpu_failure;
    for (const auto& [name, grouping] : ByName(bundle_.serving.groupings())) {
      RETURN_IF_ERROR(At(AddOwnersGrouping(name, *grouping), serving, ": grouping ", Quote(name)));
    }
    for (const auto& [name, background] : ByName(bundle_.serving.backgrounds())) {
      RETURN_IF_ERROR(At(AddBackground(name, *background), serving, ": background ", Quote(name)));
    }
    const std::string& usual = model_.default_background;
    if (!usual.empty() && !model_.backgrounds.contains(usual)) {
      return Invalid(serving, ": default_background is ", Quote(usual),
                     ", which is not in \"backgrounds\"");
    }
    if (!bundle_.serving.has_reasons()) return absl::OkStatus();
    return At(CheckReasonPolicy(model_), serving, ": reasons");
  }

 private:
  absl::Status Charge(int64_t bytes) { return model_.memory.Resize(model_.memory.bytes() + bytes); }

  absl::StatusOr<std::shared_ptr<Engines>> LoadOnCpu(const Model& source) {
    RETURN_IF_ERROR(passing_.Resize(kCompilingSplitBytes * source.forest.splits()));
    ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, Plan::Compile(source));
    ASSIGN_OR_RETURN(Engines engines, Engines::Load(plan, resources_.devices));
    RETURN_IF_ERROR(passing_.Resize(engines.cpu->WorkingBytes({plan->FullestTask()})));
    RETURN_IF_ERROR(Charge(plan->Bytes() + engines.cpu->HostBytes()));
    return std::make_shared<Engines>(std::move(engines));
  }

  absl::Status AddGrouping(const std::string& name, std::shared_ptr<const Engines> engines,
                           bool by_player) {
    Grouping grouping{.name = name, .engines = std::move(engines)};
    const Plan& plan = grouping.plan();
    if (by_player) grouping.players = plan.program.PlayerContributors();
    // Without preprocessing the features are the columns.
    if (by_player && std::ranges::equal(grouping.players, plan.program.contributors())) {
      Grouping same = model_.groupings[0];
      same.name = name;
      model_.groupings.push_back(std::move(same));
      return absl::OkStatus();
    }
    grouping.dense =
        by_player ? std::make_shared<ContributionLayout>(ContributionLayout::Compile(plan, {true}))
                  : plan.layout;
    grouping.sparse =
        std::make_shared<ContributionLayout>(ContributionLayout::Compile(plan, {by_player, true}));
    for (const Contributor& contributor : grouping.contributors()) {
      grouping.all_name_bytes += std::ssize(contributor.name);
      grouping.longest_name = std::max(grouping.longest_name, std::ssize(contributor.name));
    }
    grouping.valued =
        FindValued(grouping, (model_.groupings.empty() ? plan : model_.plan()).program);
    const CellSums& sums = grouping.sparse->sums;
    const int64_t bytes = (by_player ? 2 : 1) * BytesOf(sums.cell_sums, sums.terms);
    model_.groupings.push_back(std::move(grouping));
    return Charge(bytes);
  }

  // Its groups are the players, which changes the trees' arithmetic, so it has a plan of its own.
  absl::Status AddOwnersGrouping(const std::string& name, const v1::Grouping& grouping) {
    if (name.empty() || name == "columns" || name == "features") {
      return Invalid("that name is taken; choose another");
    }
    std::vector<Group> groups;
    for (const v1::Grouping::Group& group : grouping.groups()) {
      groups.push_back({group.name(), {group.columns().begin(), group.columns().end()}});
    }
    ASSIGN_OR_RETURN(bundle_.model.program, model_.plan().program.Regroup(groups));
    ASSIGN_OR_RETURN(const std::shared_ptr<Engines> engines, LoadOnCpu(bundle_.model));
    engines->gpu_from = model_.engines()->gpu_from;
    RETURN_IF_ERROR(engines->Warm(examples_, model_.name, resources_.devices));
    model_.gpu_failure.Update(At(engines->gpu_failure, "grouping ", Quote(name)));
    return AddGrouping(name, engines, false);
  }

  absl::Status AddBackground(const std::string& name, const v1::Background& message) {
    if (name.empty() || !message.name().empty()) return Invalid("it is named by its key alone");
    if (!model_.plan().unexplainable.empty()) {
      return Invalid("this model cannot be explained: ", model_.plan().unexplainable);
    }
    BinnedRows& rows = model_.backgrounds[name];
    absl::Status room;
    const auto fits = [&](int64_t bytes) { return (room = passing_.Resize(bytes)).ok(); };
    absl::StatusOr<BinnedRows> binned = BinBackground(message, model_, fits);
    RETURN_IF_ERROR(room);
    ASSIGN_OR_RETURN(rows, std::move(binned));
    RETURN_IF_ERROR(Charge(rows.Bytes()));
    for (Grouping& grouping : model_.groupings) {
      auto& background = grouping.backgrounds[name];
      if (grouping.name == "features") {
        background = model_.groupings[0].backgrounds[name];
        continue;
      }
      background = std::make_shared<Background>(
          Background::Prepare(grouping.plan(), rows, resources_.table_bytes, fits));
      RETURN_IF_ERROR(room);
      RETURN_IF_ERROR(passing_.Resize(0));
      RETURN_IF_ERROR(Charge(background->Bytes()));
    }
    return absl::OkStatus();
  }

  Bundle& bundle_;
  const Resources& resources_;
  CompiledModel& model_;
  Reservation passing_;  // For what is about to be allocated, and for warming up.
  Rows examples_;
};

}  // namespace

absl::StatusOr<CompiledModel> CompiledModel::Compile(Bundle& bundle, std::string name,
                                                     const std::string& place,
                                                     const Resources& resources) {
  const v1::Serving& serving = bundle.serving;
  CompiledModel model{
      .name = std::move(name),
      .facts = bundle.model.facts,
      .ensemble = bundle.ensemble,
      .output = bundle.output,
      .has_members = serving.has_ensemble(),
      .gives_probabilities = bundle.output.calibrates() ||
                             GivesProbabilities(bundle.model.facts, bundle.output.link()),
      .reason_policy = serving.reasons(),
      .distributions = serving.distributions(),
      .default_background = serving.default_background(),
      .memory = Reservation(resources.memory)};
  RETURN_IF_ERROR(ModelCompiler(bundle, resources, model).Compile(place));
  return model;
}

Attributed::Values CompiledModel::PredictionsFor(std::span<const double> sums,
                                                 double offset) const {
  Attributed row = MarginsFor({sums});
  row.values[0] += offset;
  output.Predict(row);
  return row.values;
}

}  // namespace understory
