#include "server/scoring/explain_settings.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

constexpr int64_t kUsualReasons = 4;
constexpr int64_t kMostPairSteps = 1 << 25;

template <typename... Pieces>
absl::Status FailedPrecondition(const Pieces&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

template <typename Names>
std::string Choices(const Names& names) {
  std::vector<std::string> quoted;
  for (const std::string& name : names | std::views::take(10)) quoted.push_back(Quote(name));
  return quoted.empty() ? "it has none" : "it has " + absl::StrJoin(quoted, ", ");
}

// Takes the owner's value if there is one, and notes if the caller wanted another.
template <typename T>
T OwnersChoice(const T& owners, const T& callers, std::string_view name, absl::Status& status) {
  if (owners == T{}) return callers;
  if (callers != T{} && callers != owners) {
    status.Update(FailedPrecondition("this model's owner has fixed the ", name,
                                     " of its reasons; leave it unset"));
  }
  return owners;
}

absl::Status ApplyPolicy(const v1::ReasonPolicy& policy, bool has_rows, v1::ExplainOptions& options,
                         v1::ReasonOptions& reasons) {
  absl::Status status;
  const v1::ExplainOptions& fixed = policy.options();
  options.set_method(OwnersChoice(fixed.method(), options.method(), "method", status));
  options.set_unit(OwnersChoice(fixed.unit(), options.unit(), "unit", status));
  options.set_grouping(OwnersChoice(fixed.grouping(), options.grouping(), "grouping", status));
  if (fixed.has_background()) {
    const v1::Background& asked = options.background();
    const v1::Background& owners = fixed.background();
    OwnersChoice(owners.name(), has_rows ? std::string(1, '\0') : asked.name(), "background",
                 status);
    OwnersChoice(std::pair(owners.sample() + int64_t{1}, owners.seed()),
                 std::pair(asked.sample() + int64_t{asked.sample() > 0}, asked.seed()),
                 "background", status);
    *options.mutable_background() = owners;
  }
  const v1::ReasonOptions& selection = policy.selection();
  reasons.set_count(OwnersChoice(selection.count(), reasons.count(), "count", status));
  reasons.set_outcome(OwnersChoice(selection.outcome(), reasons.outcome(), "outcome", status));
  reasons.set_direction(
      OwnersChoice(selection.direction(), reasons.direction(), "direction", status));
  const auto size_of = [](const v1::ReasonOptions& each) {
    return each.has_min_size() ? std::optional(each.min_size()) : std::nullopt;
  };
  reasons.set_min_size(
      OwnersChoice(size_of(selection), size_of(reasons), "min_size", status).value_or(0));
  reasons.mutable_exclude()->MergeFrom(selection.exclude());
  return status;
}

absl::Status ChooseGrouping(const CompiledModel& model, ExplainSettings& settings) {
  if (settings.options.grouping().empty()) settings.options.set_grouping("columns");
  const auto found =
      std::ranges::find(model.groupings, settings.options.grouping(), &Grouping::name);
  if (found == model.groupings.end()) {
    return Invalid("the model has no grouping ", Quote(settings.options.grouping()), "; ",
                   Choices(model.groupings | std::views::transform(&Grouping::name)));
  }
  settings.grouping = &*found;
  settings.layout = settings.options.sparse() ? found->sparse : found->dense;
  return absl::OkStatus();
}

absl::Status ChooseBackground(const CompiledModel& model, int64_t rows_sent,
                              ExplainSettings& settings) {
  v1::ExplainOptions& options = settings.options;
  const std::string& usual = model.default_background;
  if (!usual.empty() && options.method() != v1::METHOD_PATH && rows_sent == 0 &&
      options.background().name().empty()) {
    options.mutable_background()->set_name(usual);
  }
  if (options.method() == v1::METHOD_UNSPECIFIED) {
    options.set_method(options.has_background() ? v1::METHOD_INTERVENTIONAL : v1::METHOD_PATH);
  }
  if (options.method() == v1::METHOD_PATH) {
    return options.has_background() ? Invalid("the path method takes no background")
                                    : absl::OkStatus();
  }
  const v1::Background& background = options.background();
  const std::string choices = Choices(std::views::keys(model.backgrounds));
  if (background.name().empty() == (rows_sent == 0)) {
    return Invalid(
        "the interventional method needs a background: rows, or else the name of one in "
        "the bundle, where ",
        choices);
  }
  settings.background_rows = rows_sent;
  if (rows_sent == 0) {
    const auto found = model.backgrounds.find(background.name());
    if (found == model.backgrounds.end()) {
      return Invalid("the model has no background ", Quote(background.name()), "; ", choices);
    }
    settings.background_rows = std::ssize(found->second.weights);
  }
  if (background.sample() > 0 && background.sample() < settings.background_rows) {
    settings.background_rows = background.sample();
  } else if (rows_sent == 0) {
    settings.resident = settings.grouping->backgrounds.at(background.name());
  }
  return absl::OkStatus();
}

bool IsLeastSquares(const ModelFacts& facts) {
  constexpr std::string_view kNames[] = {"reg:squarederror", "reg:linear", "regression", "RMSE",
                                         "MultiRMSE"};
  return std::ranges::count(kNames, facts.objective) > 0;
}

// Whether the prediction is more than the link of one model's trees.
bool IsComposite(const CompiledModel& model) {
  return model.has_members || model.output.changes_predictions() ||
         !model.plan().program.offsets().empty();
}

absl::Status ChooseLoss(const CompiledModel& model, ExplainSettings& settings) {
  using enum Link::Kind;
  if (IsComposite(model)) {
    return FailedPrecondition(
        "the loss can be explained only where the prediction is the link of one sum of trees, and "
        "this one is calibrated, transformed, offset or combined; explain the prediction");
  }
  const Link::Kind link = model.output.link().kind;
  settings.unit = link == kSigmoid ? Unit::kLogLoss : Unit::kSquaredError;
  if (link == kSigmoid || (link == kIdentity && IsLeastSquares(model.facts))) {
    return absl::OkStatus();
  }
  return FailedPrecondition(
      "the loss can be explained for logistic and least-squares models, and this is ",
      model.facts.objective, " with the ", NameOf(link), " link");
}

absl::Status ChoosePrediction(const CompiledModel& model, ExplainSettings& settings) {
  if (model.output.linear_slope() == 1) return absl::OkStatus();
  const Link::Kind link = model.output.link().kind;
  settings.carried = IsComposite(model);
  if (!settings.carried) settings.unit = Unit::kPrediction;
  if (model.output.can_rescale() && (settings.carried || link != Link::Kind::kSoftmax)) {
    return absl::OkStatus();
  }
  return FailedPrecondition("with the ", NameOf(link),
                            " link a prediction is not a smooth function of ",
                            "one margin, so it cannot be divided; explain the margin");
}

absl::Status ChoosePoints(const CompiledModel& model, ExplainSettings& settings) {
  const OutputStage& stage = model.output;
  if (!stage.has_points() || model.outputs() != 1 || !stage.can_rescale()) {
    return FailedPrecondition(
        "contributions in points need points in the bundle's output stage, and a model with one "
        "output");
  }
  settings.scale = stage.point_scale().value_or(settings.scale);
  settings.carried = !stage.point_scale();
  settings.falls = stage.points_fall();
  return absl::OkStatus();
}

absl::Status ChooseUnit(const CompiledModel& model, ExplainSettings& settings) {
  if (settings.options.unit() == v1::UNIT_UNSPECIFIED) settings.options.set_unit(UsualUnit(model));
  const v1::Unit unit = settings.options.unit();
  if (unit == v1::UNIT_MARGIN) {
    settings.falls = model.output.link().scale < 0;
    return absl::OkStatus();
  }
  if (unit == v1::UNIT_POINTS) return ChoosePoints(model, settings);
  if (unit == v1::UNIT_FACTOR) {
    settings.scale.slope = model.output.log_slope().value_or(0);
    if (settings.scale.slope != 0) return absl::OkStatus();
    return FailedPrecondition(
        "factors need a prediction that is the exponential of the margin, as with a Poisson, gamma "
        "or Tweedie objective; explain the margin or the prediction");
  }
  if (settings.background_rows == 0 && !IsComposite(model)) {
    return Invalid("contributions to the prediction or the loss need a background");
  }
  return unit == v1::UNIT_LOG_LOSS ? ChooseLoss(model, settings)
                                   : ChoosePrediction(model, settings);
}

absl::Status CheckPairsCanBeGiven(const CompiledModel& model, const ExplainSettings& settings) {
  if (model.ensemble != nullptr) {
    return FailedPrecondition(
        "pairs need one margin, and this ensemble combines its members' predictions; export one "
        "member to see its pairs");
  }
  if (!settings.in_factors() && (!settings.carried || model.outputs() == 1)) {
    return absl::OkStatus();
  }
  return FailedPrecondition("this model's pairs cannot be given in that unit; ask for the margin");
}

absl::StatusOr<ExplainSettings::Pairs> ResolvePairs(const CompiledModel& model,
                                                    const v1::PairOptions& options, int64_t width) {
  if (!v1::PairOptions::Index_IsValid(options.index())) {
    return Invalid("pairs.index is not an Index");
  }
  ExplainSettings::Pairs pairs{
      options.index() == v1::PairOptions::INDEX_TAYLOR,
      std::min<int64_t>(options.top(), std::max<int64_t>(width * (width - 1) / 2, 1)),
      {options.outputs().begin(), options.outputs().end()}};
  const int64_t outputs = model.outputs();
  if (pairs.outputs.empty()) {
    pairs.outputs.resize(outputs);
    std::iota(pairs.outputs.begin(), pairs.outputs.end(), 0);
  }
  if (std::ranges::adjacent_find(pairs.outputs, std::greater_equal()) != pairs.outputs.end() ||
      pairs.outputs.back() >= outputs) {
    return Invalid("the outputs for pairs must rise, from 0 to at most ", outputs - 1);
  }
  if (model.engines()->cost.pair_steps() / outputs * std::ssize(pairs.outputs) > kMostPairSteps) {
    return absl::OutOfRangeError(
        absl::StrCat("the trees' paths hold more than ", kMostPairSteps, " pairs of splits",
                     pairs.outputs.size() > 1 ? "; ask for pairs for fewer outputs" : ""));
  }
  return pairs;
}

absl::StatusOr<std::optional<uint32_t>> FindOutcome(const CompiledModel& model,
                                                    const std::string& name) {
  const std::vector<std::string>& classes = model.facts.classes;
  if (!classes.empty()) {
    if (name.empty()) return std::nullopt;
    if (const size_t found = model.facts.FindClass(name); found < classes.size()) return found;
    return Invalid("the model has no class ", Quote(name), "; ", Choices(classes));
  }
  const int64_t outputs = model.outputs();
  const int64_t output = name.empty() && outputs == 1 ? 0 : ParseInteger(name).value_or(-1);
  if (output >= 0 && output < outputs) return output;
  return Invalid("this model has no classes, so the outcome is an output's number, 0 to ",
                 outputs - 1);
}

absl::StatusOr<ExplainSettings::Reasons> ResolveReasons(
    const CompiledModel& model, const v1::ReasonOptions& options,
    const std::vector<Contributor>& contributors) {
  if (!v1::ReasonOptions::Direction_IsValid(options.direction())) {
    return Invalid("reasons.direction is not a Direction");
  }
  if (!(options.min_size() >= 0)) return Invalid("reasons.min_size must be zero or more");
  ExplainSettings::Reasons reasons{
      .count = std::min(options.count() == 0 ? kUsualReasons : options.count(),
                        std::ssize(contributors)),
      .away = options.direction() == v1::ReasonOptions::DIRECTION_AWAY,
      .min_size = options.min_size(),
      .excluded = std::vector<bool>(contributors.size())};
  ASSIGN_OR_RETURN(reasons.outcome, FindOutcome(model, options.outcome()));
  std::map<std::string_view, bool> found;
  std::vector<bool> columns(model.schema().size());
  for (const std::string& name : options.exclude()) {
    const std::optional<uint32_t> column = model.schema().Find(name);
    if (column) columns[*column] = true;
    found[name] = column.has_value();
  }
  // A feature or group that is made from an excluded column would give that column away.
  for (size_t i = 0; i < contributors.size() && !found.empty(); ++i) {
    const auto named = found.find(contributors[i].name);
    if (named != found.end()) named->second = true;
    reasons.excluded[i] =
        named != found.end() ||
        std::ranges::any_of(contributors[i].columns, [&](uint32_t c) { return columns[c]; });
    reasons.excluded_count += static_cast<int>(reasons.excluded[i]);
  }
  for (const auto& [name, exists] : found) {
    if (!exists) return Invalid(Quote(name), " is excluded, but is not among the model's columns");
  }
  return reasons;
}

// Copies all but the background's rows, which may be many.
v1::ExplainOptions WithoutRows(const v1::ExplainOptions& options) {
  v1::ExplainOptions copy;
  copy.set_method(options.method());
  copy.set_unit(options.unit());
  copy.set_grouping(options.grouping());
  copy.set_sparse(options.sparse());
  if (!options.has_background()) return copy;
  copy.mutable_background()->set_name(options.background().name());
  copy.mutable_background()->set_sample(options.background().sample());
  copy.mutable_background()->set_seed(options.background().seed());
  return copy;
}

}  // namespace

absl::StatusOr<ExplainSettings> ExplainSettings::Resolve(const CompiledModel& model,
                                                         const v1::ExplainOptions& options,
                                                         const v1::PairOptions* pairs,
                                                         const v1::ReasonOptions* reasons) {
  if (!model.plan().unexplainable.empty()) {
    return FailedPrecondition("this model cannot be explained: ", model.plan().unexplainable);
  }
  if (!v1::Method_IsValid(options.method()) || !v1::Unit_IsValid(options.unit())) {
    return Invalid("the method or the unit is not one that this server knows");
  }
  ExplainSettings settings{WithoutRows(options)};
  const int64_t rows_sent =
      int64_t{options.background().records_size()} + options.background().batch().rows();
  v1::ReasonOptions selection;
  if (reasons != nullptr) {
    selection = *reasons;
    RETURN_IF_ERROR(ApplyPolicy(model.reason_policy, rows_sent > 0, settings.options, selection));
  }
  RETURN_IF_ERROR(ChooseGrouping(model, settings));
  RETURN_IF_ERROR(ChooseBackground(model, rows_sent, settings));
  RETURN_IF_ERROR(ChooseUnit(model, settings));
  settings.rescaled =
      model.ensemble != nullptr || settings.carried || settings.unit != Unit::kMargin;
  if (pairs != nullptr) {
    RETURN_IF_ERROR(CheckPairsCanBeGiven(model, settings));
    ASSIGN_OR_RETURN(settings.pairs, ResolvePairs(model, *pairs, settings.layout->width));
  }
  if (reasons == nullptr) return settings;
  if (pairs != nullptr) return Invalid("ask for reasons or for pairs, but not both at once");
  if (NeedsTargets(settings.unit)) {
    return Invalid("contributions to the loss are no reasons for a score");
  }
  ASSIGN_OR_RETURN(settings.reasons,
                   ResolveReasons(model, selection, settings.grouping->contributors()));
  return settings;
}

absl::Status CheckReasonPolicy(const CompiledModel& model) {
  const v1::ReasonPolicy& policy = model.reason_policy;
  const v1::Background& background = policy.options().background();
  if (background.has_batch() || !background.records().empty()) {
    return Invalid("its background must be the name of one in \"backgrounds\"");
  }
  for (const auto& [name, wording] : policy.wording()) {
    const auto has_it = [&](const Grouping& grouping) {
      return std::ranges::count(grouping.contributors(), name, &Contributor::name) > 0;
    };
    if (std::ranges::any_of(model.groupings, has_it)) continue;
    return Invalid("it has wording for ", Quote(name), ", which is no column, feature or group");
  }
  // Callers may supply an outcome that the owner leaves open.
  v1::ReasonOptions asked;
  if (model.facts.classes.empty() && policy.selection().outcome().empty()) asked.set_outcome("0");
  return ExplainSettings::Resolve(model, {}, nullptr, &asked).status();
}

}  // namespace understory
