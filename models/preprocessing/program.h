// How a model's columns become its features, and how the features' credit returns to the columns.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "models/batch/schema.h"
#include "models/preprocessing/step.h"

namespace understory {

// Steps that can run in order, and the registers that hold what was asked of them.
struct StepList {
  std::vector<Step> steps;
  std::vector<Operand> operands;
  std::vector<uint32_t> results;
  std::vector<uint32_t> flagged;  // The columns whose rules flag; the same in every list.
};

// What contributions are reported for: a column, or else a derived feature or a group of columns.
struct Account {
  bool operator==(const Account&) const = default;

  std::string name;
  std::vector<uint32_t> columns;  // Those that it is made from, rising.
};

// Accounts that are to be one.
struct Group {
  std::string name;
  std::vector<std::string> members;
};

// Built once by a reader, then immutable. Methods that add a step return its register.
class Program {
 public:
  // Features of one player are known or unknown together in an explanation. A player's
  // contribution is shared equally among the entries of its list of accounts.
  using Player = std::vector<uint32_t>;

  struct Feature {
    std::string name;
    uint32_t result = 0;  // A register.
    uint32_t player = 0;
    bool is_code = false;  // It is always a small whole number that stands for a category.
    uint32_t column = 0;   // The subject to name if it is infinite; AddFeature sets it.
  };

  // Starts with one step for each column, which reads column i into register i, one account
  // for each column, and no features.
  explicit Program(Schema schema);

  // Feature i is column i, and each is its own player.
  static Program Direct(Schema schema);

  uint32_t AddStep(Op op, uint32_t input, double constant = 0);
  uint32_t AddCombination(Op op, uint32_t input, uint32_t other);
  uint32_t AddCast(uint32_t input, bool float32);
  uint32_t AddLookup(uint32_t input, std::span<const std::pair<double, double>> values,
                     double otherwise);
  uint32_t AddBins(uint32_t input, std::span<const double> edges);
  uint32_t AddStatistic(std::span<const Operand> operands,
                        std::span<const std::pair<uint64_t, double>> values, double otherwise);
  uint32_t AddPlayer(Player player);
  void SetRules(uint32_t column, const Rules& rules);
  void SetType(uint32_t column, ValueType type) { schema_.SetType(column, type); }
  // A feature that is made from several columns needs a subject of its own.
  void AddFeature(Feature feature, std::optional<uint32_t> subject = std::nullopt);
  uint32_t AddSubject(Account derived);
  void AddCheck(uint32_t input, uint32_t subject);
  void AddAccount(std::string name) { accounts_.push_back({std::move(name)}); }
  void AddToAccount(uint32_t account, std::span<const uint32_t> columns);
  // Makes every feature missing where it equals `mark` in float32.
  void MarkFeaturesMissing(double mark);

  // The same features, with each group and each account that is in none as one player. A player
  // that spans several stays as it is.
  absl::StatusOr<Program> Regroup(std::span<const Group> groups) const;

  // An account for each player, named after its first feature or else after its accounts.
  std::vector<Account> PlayerAccounts() const;

  // What a rejected row is blamed on. The columns are numbered first, and then derived values.
  Account Subject(uint32_t number) const;
  uint32_t subjects() const { return schema_.size() + derived_subjects_.size(); }

  // Only the steps that these features need, the checks, and those that read a column with rules.
  StepList Select(std::span<const uint32_t> features) const;
  StepList SelectAll() const;

  // Whether every step reads a plain number.
  bool is_direct() const;

  bool is_float32(uint32_t result) const { return steps_[result].float32; }

  const std::vector<Account>& accounts() const { return accounts_; }
  const Schema& schema() const { return schema_; }
  const std::vector<Feature>& features() const { return features_; }
  const std::vector<Player>& players() const { return players_; }
  const std::vector<LookupEntry>& lookup_entries() const { return entries_; }
  const std::string& lookup_keys() const { return keys_; }
  Lookups lookups() const { return {entries_.data(), keys_.data()}; }

 private:
  LookupTable AddTable(size_t keys);
  void Insert(LookupTable table, std::string_view key, double value);
  void Insert(LookupTable table, uint64_t key, double value);
  Step Reader(uint32_t column);

  Schema schema_;
  std::vector<Step> steps_;
  std::vector<Operand> operands_;
  std::vector<LookupEntry> entries_;
  std::string keys_;
  std::vector<Feature> features_;
  std::vector<Player> players_;
  std::vector<Account> accounts_;
  std::vector<Account> derived_subjects_;
};

}  // namespace understory
