// Splits a LightGBM model file into blocks of key=value lines: a header, and one for each tree.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

namespace understory {

// One block's values. It points into the file's text.
class LightgbmBlock {
 public:
  // Returns false if the key was already there.
  bool Add(std::string_view key, std::string_view value) {
    return values_.emplace(key, value).second;
  }

  bool Has(std::string_view key) const { return values_.contains(key); }
  // Fails if it has a key that is not among these.
  absl::Status AllowOnly(std::initializer_list<std::string_view> keys) const;
  // Returns the value split at spaces, or nothing if the key is absent.
  std::vector<std::string_view> Words(std::string_view key) const;
  absl::StatusOr<int64_t> Integer(std::string_view key, int64_t low, int64_t high) const;
  absl::StatusOr<std::vector<double>> Reals(std::string_view key, int64_t count) const;
  absl::StatusOr<std::vector<int64_t>> Integers(std::string_view key, int64_t count, int64_t low,
                                                int64_t high) const;

 private:
  absl::flat_hash_map<std::string_view, std::string_view> values_;
};

struct LightgbmText {
  LightgbmBlock header;
  std::vector<LightgbmBlock> trees;
  std::string_view categorical_feature;  // The training parameter, such as "3,4".
  std::string_view pandas_categorical = "null";
};

// Refuses a file that was cut short.
absl::StatusOr<LightgbmText> SplitLightgbm(std::string_view text);

}  // namespace understory
