#include "models/bundle/ensemble.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/bundle/bundle_files.h"
#include "models/formats/read_model.h"

namespace understory {
namespace {

using Stage = v1::OutputStage;

// A model file or an ensemble, as it has been read. Its trees number their outputs from 0.
struct Branch {
  int outputs() const { return (ensemble != nullptr ? ensemble->intercepts : intercepts).size(); }

  std::vector<Tree> trees;
  std::vector<double> intercepts;  // One for each of the trees' outputs.
  std::shared_ptr<const Ensemble> ensemble;
  Link link;
  ModelFacts facts;
};

// If what the member adds to its ensemble is a multiple of its trees' sums, returns the multiple.
std::optional<double> MultipleOfTrees(const Ensemble::Member& member) {
  const std::optional<double> slope = member.input == Stage::INPUT_MARGIN ? 1
                                      : member.input == Stage::INPUT_LOG
                                          ? member.output.log_slope()
                                          : member.output.linear_slope();
  if (!slope || member.ensemble != nullptr || member.weights.size() > 1) return std::nullopt;
  return *slope * member.weights[0];
}

class MemberReader {
 public:
  MemberReader(Program program, const BundleFiles& files, int64_t feature_memory)
      : program_(std::move(program)), files_(files), feature_memory_(feature_memory) {
    for (const Program::Feature& feature : program_.features()) {
      features_.emplace(feature.name, features_.size());
    }
  }

  absl::StatusOr<Joined> Join(const v1::Ensemble& message) && {
    ASSIGN_OR_RETURN(Branch all, ReadEnsemble(message));
    all.facts.library = absl::StrJoin(libraries_, " + ");
    all.facts.objective = absl::StrCat("ensemble of ", Count(files_read_.size(), "model"));
    all.facts.unexplainable = unexplainable_;
    all.facts.notes.assign(notes_.begin(), notes_.end());
    ASSIGN_OR_RETURN(Forest forest,
                     Forest::Create({.features = std::ssize(program_.features()),
                                     .intercepts = std::move(all.intercepts),
                                     .trees = std::move(all.trees),
                                     .reading = linear_reading_,
                                     .link = all.ensemble == nullptr ? all.link : Link()}));
    return Joined{
        {std::move(program_), std::move(forest), std::move(all.facts)}, all.ensemble, all.link};
  }

 private:
  absl::StatusOr<Model> ReadFileOf(const v1::Ensemble::Member& member) {
    const auto file = files_.models.find(member.file());
    if (file == files_.models.end()) {
      return Invalid("its file ", Quote(member.file()),
                     " is not there; copy all of the version's files, and name their folder");
    }
    if (!files_read_.insert(member.file()).second) return Invalid("its file is another member's");
    ReadOptions options = OptionsIn(member);
    options.feature_memory = feature_memory_;
    return At(ReadModel(file->second, options), files_.PlaceOf(member.file()));
  }

  absl::StatusOr<Branch> ReadTrees(const v1::Ensemble::Member& member) {
    ASSIGN_OR_RETURN(Model model, ReadFileOf(member));
    std::vector<uint32_t> inputs;
    for (const std::string& name : member.features()) {
      if (!features_.contains(name)) return Invalid("there is no feature ", Quote(name));
      inputs.push_back(features_[name]);
    }
    ASSIGN_OR_RETURN(const std::vector<uint32_t> features,
                     Connect(model.program, inputs, program_));
    libraries_.insert(model.facts.library);
    notes_.insert(model.facts.notes.begin(), model.facts.notes.end());
    if (unexplainable_.empty()) unexplainable_ = model.facts.unexplainable;

    std::vector<double> weights;
    for (const Tree& tree : model.forest.trees()) {
      weights.push_back(model.forest.Weight(tree, tree.first_output));
    }
    ForestSpec spec = std::move(model.forest).Release();
    for (size_t i = 0; i < weights.size(); ++i) {
      Tree& tree = spec.trees[i];
      tree.weight = weights[i];
      tree.reading = spec.reading;
      for (Node& node : tree.nodes) {
        // A node that the root does not reach was not checked, and may hold anything.
        if (static_cast<size_t>(node.feature) < features.size()) {
          node.feature = features[node.feature];
        }
      }
      for (LinearLeaf& leaf : tree.linear) {
        linear_reading_ = spec.reading;
        for (LinearLeaf::Term& term : leaf.terms) {
          if (static_cast<size_t>(term.feature) < features.size()) {
            term.feature = features[term.feature];
          }
        }
      }
    }
    return Branch{std::move(spec.trees), spec.intercepts, nullptr, spec.link, model.facts};
  }

  absl::StatusOr<Ensemble::Member> ReadMember(const v1::Ensemble::Member& message, int outputs,
                                              Branch& branch) {
    if (message.has_ensemble() == !message.file().empty()) {
      return Invalid("it needs either a file or an ensemble");
    }
    ASSIGN_OR_RETURN(
        branch, message.has_ensemble() ? ReadEnsemble(message.ensemble()) : ReadTrees(message));
    ASSIGN_OR_RETURN(OutputStage output, At(OutputStage::Create(message.output(), branch.link,
                                                                branch.outputs(), branch.facts),
                                            "output"));
    const auto& weights = message.weights();
    if (weights.size() != (weights.size() == 1 && branch.outputs() == outputs
                               ? 1
                               : int64_t{outputs} * branch.outputs()) ||
        !std::ranges::all_of(weights, [](double each) { return std::isfinite(each); })) {
      return Invalid("it needs a finite weight for each of its ", Count(branch.outputs(), "output"),
                     " and each of the ensemble's ", outputs);
    }
    const Stage::Input input = message.input();
    if (input != Stage::INPUT_MARGIN && input != Stage::INPUT_PREDICTION &&
        input != Stage::INPUT_LOG) {
      return Invalid("its input must be the margin, the prediction or the log");
    }
    if (input != Stage::INPUT_MARGIN && !output.can_rescale() && unexplainable_.empty()) {
      unexplainable_ = absl::StrCat("a member has the ", NameOf(branch.link.kind), " link");
    }
    return Ensemble::Member{
        0, branch.ensemble, std::move(output), input, {weights.begin(), weights.end()}};
  }

  absl::StatusOr<Branch> ReadEnsemble(const v1::Ensemble& message) {
    const int outputs = message.intercepts_size();
    if (message.members().empty() || outputs == 0 || !v1::Ensemble::Link_IsValid(message.link()) ||
        !std::ranges::all_of(message.intercepts(),
                             [](double each) { return std::isfinite(each); })) {
      return Invalid("it needs members, a finite intercept for each output, and a known link");
    }
    Ensemble ensemble{.intercepts = {message.intercepts().begin(), message.intercepts().end()}};
    std::vector<Branch> branches(message.members_size());
    for (int i = 0; i < message.members_size(); ++i) {
      ASSIGN_OR_RETURN(ensemble.members.emplace_back(),
                       At(ReadMember(message.members(i), outputs, branches[i]), "member ", i + 1));
    }
    // Link::Kind starts in the same order.
    Branch all{.link = {static_cast<Link::Kind>(message.link())}};
    for (int i = 0; message.classifies() && i < std::max(outputs, 2); ++i) {
      all.facts.classes.push_back(absl::StrCat(i));
    }
    all.facts.class_shares = message.classifies();

    const bool is_sum = std::ranges::all_of(
        ensemble.members, [](const auto& member) { return MultipleOfTrees(member).has_value(); });
    if (is_sum) all.intercepts = ensemble.intercepts;
    for (size_t i = 0; i < branches.size(); ++i) {
      const double multiple = is_sum ? MultipleOfTrees(ensemble.members[i]).value_or(0) : 1;
      const size_t first = ensemble.members[i].first_output = is_sum ? 0 : all.intercepts.size();
      all.intercepts.resize(first + branches[i].intercepts.size());
      for (size_t k = 0; k < branches[i].intercepts.size(); ++k) {
        all.intercepts[first + k] += multiple * branches[i].intercepts[k];
      }
      for (Tree& tree : branches[i].trees) {
        tree.weight *= multiple;
        tree.first_output += first;
        all.trees.push_back(std::move(tree));
      }
    }
    if (!is_sum) all.ensemble = std::make_shared<Ensemble>(std::move(ensemble));
    return all;
  }

  Program program_;
  const BundleFiles& files_;
  const int64_t feature_memory_;
  absl::flat_hash_map<std::string, uint32_t> features_;
  std::set<std::string> files_read_;
  std::set<std::string> libraries_;
  std::set<std::string> notes_;
  std::string unexplainable_;
  Reading linear_reading_;  // Only LightGBM has linear leaves.
};

}  // namespace

Attributed TreeSums::Take(size_t first, size_t count) const {
  Attributed taken{{margins.data() + first, margins.data() + first + count}};
  if (baselines.empty()) return taken;
  taken.baselines.assign(baselines.data() + first, baselines.data() + first + count);
  const size_t width = contributions.size() / margins.size();
  taken.contributions.assign(contributions.data() + first * width,
                             contributions.data() + (first + count) * width);
  return taken;
}

Attributed Ensemble::Margins(const TreeSums& sums, size_t first_output) const {
  Attributed total{{intercepts.begin(), intercepts.end()}};
  if (!sums.baselines.empty()) total.baselines = total.values;
  total.contributions.resize(intercepts.size() * sums.contributions.size() / sums.margins.size());
  for (const Member& member : members) {
    const size_t first = first_output + member.first_output;
    Attributed own = member.ensemble != nullptr ? member.ensemble->Margins(sums, first)
                                                : sums.Take(first, member.output.outputs());
    if (member.input != Stage::INPUT_MARGIN) member.output.Predict(own);
    if (member.input == Stage::INPUT_LOG) own.Map([](size_t, double x) { return std::log(x); });
    total.Add(own, member.weights);
  }
  return total;
}

Intervals Ensemble::Margins(std::span<const Interval> sums) const {
  Intervals total;
  for (const double intercept : intercepts) total.push_back({intercept, intercept});
  for (const Member& member : members) {
    const std::span<const Interval> from = sums.subspan(member.first_output);
    Intervals own = member.ensemble != nullptr
                        ? member.ensemble->Margins(from)
                        : Intervals(from.begin(), from.begin() + member.output.outputs());
    if (member.input != Stage::INPUT_MARGIN) member.output.Predict(own);
    for (size_t i = 0; i < own.size(); ++i) {
      Interval x = own[i];
      if (member.input == Stage::INPUT_LOG) x = {std::log(std::max(x.low, 0.0)), std::log(x.high)};
      if (member.weights.size() == 1) total[i] += x * member.weights[0];
      for (size_t to = 0; member.weights.size() > 1 && to < total.size(); ++to) {
        total[to] += x * member.weights[to * own.size() + i];
      }
    }
  }
  return total;
}

absl::StatusOr<Joined> JoinMembers(const v1::Ensemble& message, Program program,
                                   const BundleFiles& files, int64_t feature_memory) {
  return MemberReader(std::move(program), files, feature_memory).Join(message);
}

absl::StatusOr<std::vector<uint32_t>> Connect(const Program& own, std::span<const uint32_t> inputs,
                                              Program& program) {
  const std::vector<Column>& columns = own.schema().columns();
  if (inputs.size() != columns.size()) {
    return Invalid("it makes ", Count(inputs.size(), "feature"), ", but the model takes ",
                   columns.size());
  }
  bool fits = own.can_follow();
  for (size_t i = 0; i < inputs.size(); ++i) {
    fits &= (columns[i].kind == Column::Kind::kHashed) == program.features()[inputs[i]].is_hash;
  }
  if (fits) return program.Append(own, inputs);
  return Invalid(
      "the model file does its own encoding of categories or missing values, so it takes raw "
      "columns; remove this file or, for CatBoost, end each categorical feature with a hash step");
}

}  // namespace understory
