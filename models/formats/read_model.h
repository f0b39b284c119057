// Reads a model file of any supported library, recognising it by its content.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/model.h"

namespace understory {

inline constexpr int64_t kFeatureBytes = 1024;

// Settings that a model file does not record; see the Serving message. It is an error to set one
// that does not apply to the file's library.
struct ReadOptions {
  std::optional<uint32_t> rounds;
  std::optional<bool> float32_features;
  std::vector<std::string> category_columns;
  bool all_rounds = false;  // Unless `rounds` is set, ignore best_iteration, as FIL does.
  // A file can declare millions of features in a few bytes. Each takes up to kFeatureBytes, and a
  // model whose features would take more than this is refused as RESOURCE_EXHAUSTED.
  int64_t feature_memory = INT64_MAX;
};

// Safe on untrusted bytes. Refuses a model that cannot be scored exactly as its library would.
absl::StatusOr<Model> ReadModel(std::string_view bytes, const ReadOptions& options = {});

}  // namespace understory
