// A Program turns a model's columns (what callers send) into its features (what the trees test), as
// a list of steps in which step i writes register i; see step.h. It also says how explanations are
// reported: each feature belongs to a player, and each player's Shapley value goes to one or more
// contributors. For example, the column "age" may give the features "age" and "age_na", which are
// two players with one contributor, "age".
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "models/batch/rows.h"
#include "models/batch/schema.h"
#include "models/preprocessing/step.h"

namespace understory {

// Part of a program, with its registers renumbered. `results` has each selected feature's register.
struct StepList {
  std::vector<Step> steps;
  std::vector<Operand> operands;
  std::vector<uint32_t> results;
  std::vector<uint32_t> flagged;  // The columns with a rule that flags; the same in every list.
};

// What contributions are reported for: a column, or else a derived feature or a group of columns.
struct Contributor {
  bool operator==(const Contributor&) const = default;

  std::string name;
  std::vector<uint32_t> columns;  // The columns that it is made from, in ascending order.
};

// Names contributors that are to be merged into one.
struct Group {
  std::string name;
  std::vector<std::string> members;
};

// A Program is immutable once its model is loaded. A method that adds a step returns its register.
class Program {
 public:
  // Features of one player are known or unknown together in an explanation. A player's
  // contribution is shared equally among the entries of its list of contributors.
  using Player = std::vector<uint32_t>;

  struct Feature {
    std::string name;
    uint32_t result = 0;  // A register.
    uint32_t player = 0;
    bool is_code = false;  // It is always a small whole number that stands for a category.
    uint32_t column = 0;   // The Subject() to name if it is infinite; AddFeature sets it.
    bool is_hash = false;  // It is the number by which CatBoost knows a category.
  };

  // A column that is added to the margin. It is a player of its own, beside the trees' features.
  struct Offset {
    uint32_t column = 0;
    bool is_exposure = false;  // Its logarithm is added.
    uint32_t player = 0;
  };

  // Starts with one step for each column, which reads column i into register i, one contributor
  // for each column, and no features.
  explicit Program(Schema schema);

  // Feature i is column i, and each is its own player.
  static Program Direct(Schema schema);

  uint32_t AddStep(Op op, uint32_t input, double constant = 0, bool reversed = false);
  uint32_t AddCombination(Op op, uint32_t input, uint32_t other, bool reversed = false);
  uint32_t AddCast(uint32_t input, bool float32);
  uint32_t AddLookup(uint32_t input, std::span<const std::pair<double, double>> values,
                     double otherwise);
  // `values` is empty, or has one for each bin.
  uint32_t AddBins(uint32_t input, std::span<const double> edges, std::span<const double> values);
  uint32_t AddStatistic(std::span<const Operand> operands,
                        std::span<const std::pair<uint64_t, double>> values, double otherwise);
  uint32_t AddPlayer(Player player);
  void SetRules(uint32_t column, const Rules& rules);
  // Flags the column's unseen categories, and leaves the schema with the rules that its owner set.
  void FlagUnseen(uint32_t column) { steps_[column].rules.unseen = Policy::kFlag; }
  void SetType(uint32_t column, ValueType type) { schema_.SetType(column, type); }
  // A feature that is made from several columns needs a subject of its own.
  void AddFeature(Feature feature, std::optional<uint32_t> subject = std::nullopt);
  uint32_t AddSubject(Contributor derived);
  void AddCheck(uint32_t input, uint32_t subject);
  void AddContributor(std::string name) { contributors_.push_back({std::move(name)}); }
  void AddToContributor(uint32_t contributor, std::span<const uint32_t> columns);
  // See Step::hashes_unseen.
  void HashUnseen(uint32_t column) { steps_[column].hashes_unseen = true; }
  // Also makes the column's rules reject a row that lacks it, or for which it would be infinite.
  void AddOffset(uint32_t column, bool is_exposure);
  // Runs a model file's own program after this one. `inputs` are the features that stand for its
  // columns, which must be numbers or hashes. Returns where each of its features now is.
  std::vector<uint32_t> Append(const Program& own, std::span<const uint32_t> inputs);
  // Makes every feature missing where it equals `mark` in float32.
  void MarkFeaturesMissing(double mark);

  // Returns a copy in which each group, and each contributor that is in no group, is one player and
  // one contributor. A player that spans several of these remains a player of its own.
  absl::StatusOr<Program> Regroup(std::span<const Group> groups) const;

  // Returns a contributor for each player, named after its first feature or all its contributors.
  std::vector<Contributor> PlayerContributors() const;

  // A subject is what a rejected row's error names. Columns come first, then derived values.
  Contributor Subject(uint32_t number) const;
  uint32_t subjects() const { return schema_.size() + derived_subjects_.size(); }

  // Returns the steps that these features need, plus the checks and reads of columns with rules.
  StepList Select(std::span<const uint32_t> features) const;
  StepList SelectAll() const;

  // What an offset adds to the margin of one of the rows.
  double ValueOf(const Offset& offset, const Rows& rows, int64_t row) const;

  // Whether Append can take it: it looks up no vocabulary, and treats no value as missing.
  bool can_follow() const;

  const Step& reader(uint32_t column) const { return steps_[column]; }
  bool is_float32(uint32_t result) const { return steps_[result].float32; }

  const std::vector<Contributor>& contributors() const { return contributors_; }
  const Schema& schema() const { return schema_; }
  const std::vector<Feature>& features() const { return features_; }
  const std::vector<Player>& players() const { return players_; }
  const std::vector<Offset>& offsets() const { return offsets_; }
  const std::vector<LookupEntry>& lookup_entries() const { return entries_; }
  const std::string& lookup_keys() const { return keys_; }
  Lookups lookups() const { return {entries_.data(), keys_.data()}; }

 private:
  LookupTable AddTable(size_t keys);
  void Insert(LookupTable table, std::string_view key, double value);
  void Insert(LookupTable table, uint64_t key, double value);
  void Insert(LookupTable table, uint64_t probe, LookupEntry entry);
  Step Reader(uint32_t column);

  Schema schema_;
  std::vector<Step> steps_;
  std::vector<Operand> operands_;
  std::vector<LookupEntry> entries_;
  std::string keys_;
  std::vector<Feature> features_;
  std::vector<Player> players_;
  std::vector<Offset> offsets_;
  std::vector<Contributor> contributors_;
  std::vector<Contributor> derived_subjects_;
};

}  // namespace understory
