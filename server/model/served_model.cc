#include "server/model/served_model.h"

#include <algorithm>

#include "kernels/self_check.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/bind.h"
#include "models/preprocessing/fitted.h"
#include "server/model/backgrounds.h"
#include "server/model/crossover.h"
#include "server/model/describe.h"
#include "server/model/probes.h"
#include "server/model/recipe.h"

namespace understory {
namespace {

// More than a warp and not a whole number of them, unless that many rows would be too large.
int ProbeCount(const Plan& plan) {
  return std::clamp<int64_t>((int64_t{1} << 24) / (plan.outputs() * plan.ledger->width), 1, 70);
}

class Builder {
 public:
  Builder(Bundle& bundle, const Resources& resources, ServedModel& model)
      : bundle_(bundle), resources_(resources), model_(model) {}

  absl::Status Build(const std::string& place) {
    const std::string serving = place + "/serving.json";
    ASSIGN_OR_RETURN(const std::shared_ptr<Engines> plain, At(Compile(), place));
    RETURN_IF_ERROR(At(AddGrouping("columns", plain, false), place));
    RETURN_IF_ERROR(At(AddGrouping("features", plain, true), place));
    model_.cost.emplace(model_.plan());
    RETURN_IF_ERROR(At(CheckProbes(bundle_.serving, model_), serving, ": probes"));
    ASSIGN_OR_RETURN(examples_,
                     At(CheckRecords(bundle_.serving.examples(), model_), serving, ": examples"));
    RETURN_IF_ERROR(At(Warm(*plain), place));
    model_.gpu_from = FindCrossover(*plain, *model_.cost, resources_, ProbeCount(model_.plan()));
    for (const auto& [name, grouping] : Sorted(bundle_.serving.groupings())) {
      RETURN_IF_ERROR(At(AddOwnGrouping(name, *grouping), serving, ": grouping ", Quote(name)));
    }
    for (const auto& [name, background] : Sorted(bundle_.serving.backgrounds())) {
      RETURN_IF_ERROR(At(AddBackground(name, *background), serving, ": background ", Quote(name)));
    }
    const std::string& usual = bundle_.serving.default_background();
    if (!usual.empty() && !model_.backgrounds.contains(usual)) {
      return Invalid(serving, ": default_background is ", Quote(usual),
                     ", which is not in \"backgrounds\"");
    }
    if (resources_.watched_columns > 0 && !model_.facts.library.empty()) {
      model_.watch =
          std::make_unique<Watch>(model_, bundle_.model.forest, resources_.watched_columns);
    }
    model_.description = Describe(bundle_, model_, resources_);
    return At(CheckReasonPolicy(model_), serving, ": reasons");
  }

 private:
  template <typename Value>
  static std::map<std::string, const Value*> Sorted(
      const google::protobuf::Map<std::string, Value>& map) {
    std::map<std::string, const Value*> sorted;
    for (const auto& [name, value] : map) sorted[name] = &value;
    return sorted;
  }

  absl::Status Charge(int64_t bytes) { return model_.memory.Resize(model_.memory.bytes() + bytes); }

  // From the bundle's program as it now is.
  absl::StatusOr<std::shared_ptr<Engines>> Compile() {
    auto engines = std::make_shared<Engines>();
    ASSIGN_OR_RETURN(engines->plan, Plan::Compile(bundle_.model));
    RETURN_IF_ERROR(Charge(engines->plan->Bytes()));
    engines->explainer = {engines->plan->ledger};
    ASSIGN_OR_RETURN(engines->cpu, resources_.cpu.load(engines->plan));
    return engines;
  }

  absl::Status LoadOnGpu(const Device& gpu, const Rows& probes, Engines& engines) const {
    ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, gpu.load(engines.plan));
    for (const Rows* rows : {&probes, &examples_}) {
      RETURN_IF_ERROR(At(CheckAgreement(*engines.plan, *engine, *engines.cpu, *rows),
                         "the GPU failed its check against the CPU"));
    }
    engines.gpu = std::move(engine);
    return absl::OkStatus();
  }

  // Runs each device once, which for a GPU is also its check.
  absl::Status Warm(Engines& engines) const {
    const Plan& plan = *engines.plan;
    const Rows probes = ProbeRows(plan, resources_.gpu ? ProbeCount(plan) : 1);
    if (!resources_.gpu) {
      const Task task = plan.unexplainable.empty() ? Task::kExplain : Task::kPredict;
      return engines.cpu->Run({task}, probes).status();
    }
    engines.gpu_failure = LoadOnGpu(*resources_.gpu, probes, engines);
    return resources_.gpu_required ? engines.gpu_failure : absl::OkStatus();
  }

  absl::Status AddGrouping(const std::string& name, std::shared_ptr<const Engines> engines,
                           bool by_player) {
    Grouping grouping{.name = name, .plain = std::move(engines)};
    const Plan& plan = grouping.plan();
    if (by_player) grouping.players = plan.program.PlayerAccounts();
    // Without preprocessing the features are the columns.
    if (by_player && std::ranges::equal(grouping.players, plan.program.accounts())) {
      Grouping same = model_.groupings[0];
      same.name = name;
      model_.groupings.push_back(std::move(same));
      return absl::OkStatus();
    }
    grouping.dense =
        by_player ? std::make_shared<Ledger>(Ledger::Compile(plan, {true})) : plan.ledger;
    grouping.sparse = std::make_shared<Ledger>(Ledger::Compile(plan, {by_player, true}));
    for (const Account& account : grouping.accounts()) {
      grouping.all_name_bytes += std::ssize(account.name);
      grouping.longest_name = std::max(grouping.longest_name, std::ssize(account.name));
    }
    const Credits& sums = grouping.sparse->sums;
    const int64_t bytes = (by_player ? 2 : 1) * BytesOf(sums.credits, sums.terms);
    model_.groupings.push_back(std::move(grouping));
    return Charge(bytes);
  }

  absl::Status AddOwnGrouping(const std::string& name, const v1::Grouping& grouping) {
    if (name.empty() || name == "columns" || name == "features") {
      return Invalid("that name is taken; choose another");
    }
    std::vector<Group> groups;
    for (const v1::Grouping::Group& group : grouping.groups()) {
      groups.push_back({group.name(), {group.columns().begin(), group.columns().end()}});
    }
    ASSIGN_OR_RETURN(bundle_.model.program, model_.plan().program.Regroup(groups));
    ASSIGN_OR_RETURN(const std::shared_ptr<Engines> engines, Compile());
    RETURN_IF_ERROR(Warm(*engines));
    return AddGrouping(name, engines, false);
  }

  absl::Status AddBackground(const std::string& name, const v1::Background& message) {
    if (name.empty() || !message.name().empty()) return Invalid("it is named by its key alone");
    if (!model_.plan().unexplainable.empty()) {
      return Invalid("this model cannot be explained: ", model_.plan().unexplainable);
    }
    BinnedRows& rows = model_.backgrounds[name];
    ASSIGN_OR_RETURN(rows, BinBackground(message, model_));
    RETURN_IF_ERROR(Charge(BytesOf(rows.bins, rows.margins, rows.weights)));
    for (Grouping& grouping : model_.groupings) {
      auto& background = grouping.backgrounds[name];
      if (grouping.name == "features") {
        background = model_.groupings[0].backgrounds[name];
        continue;
      }
      background = std::make_shared<Background>(
          Background::Prepare(grouping.plan(), rows, resources_.table_bytes));
      RETURN_IF_ERROR(Charge(background->Bytes()));
    }
    return absl::OkStatus();
  }

  Bundle& bundle_;
  const Resources& resources_;
  ServedModel& model_;
  Rows examples_;
};

absl::Status Fill(Bundle& bundle, const std::string& place, const Resources& resources,
                  ServedModel& model) {
  model.memory = Reservation(resources.memory);
  ASSIGN_OR_RETURN(model.signature, Signature::Of(bundle));
  model.facts = bundle.model.facts;
  if (bundle.preprocessing.format_version() > 0) {
    model.optional_files.emplace_back("preprocessing.json");
  }
  if (bundle.serving.format_version() > 0) model.optional_files.emplace_back("serving.json");
  model.lists_files = !bundle.serving.files().empty();
  model.gives_probabilities =
      GivesProbabilities(bundle.model) || !bundle.serving.output().calibrators().empty();
  model.output = std::move(bundle.output);
  model.preprocessing = std::move(bundle.preprocessing);
  if (model.preprocessing.has_label()) {
    ASSIGN_OR_RETURN(const Column column, LabelColumn(model.preprocessing.label()));
    ASSIGN_OR_RETURN(Schema schema, Schema::Create({{column}}));
    model.label = Program::Direct(std::move(schema));
  }
  RETURN_IF_ERROR(Builder(bundle, resources, model).Build(place));
  const Program& program = model.plan().program;
  for (uint32_t i = 0; i < program.subjects(); ++i) {
    model.longest_name = std::max(model.longest_name, std::ssize(program.Subject(i).name));
  }
  for (const std::string& name : model.facts.classes) {
    model.longest_name = std::max(model.longest_name, std::ssize(name));
  }
  // Each column has a step, a feature, an account and a description besides the plan's arrays.
  return At(model.memory.Resize(model.memory.bytes() + model.description.SpaceUsedLong() +
                                model.preprocessing.SpaceUsedLong() + 400 * model.schema().size()),
            place);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ServedModel>> ServedModel::Load(Bundle bundle,
                                                                     const std::string& place,
                                                                     const v1::ModelVersion& id,
                                                                     const Resources& resources) {
  auto model = std::make_shared<ServedModel>();
  RETURN_IF_ERROR(UnlessOutOfMemory([&] { return Fill(bundle, place, resources, *model); }));
  model->description.mutable_id()->MergeFrom(id);
  if (model->description.has_example_request()) {
    model->description.mutable_example_request()->set_model(id.name());
  }
  return model;
}

}  // namespace understory
