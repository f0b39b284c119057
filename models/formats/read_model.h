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

// Settings that a model file does not record; see the Serving message. It is an error to set one
// that does not apply to the file's library.
struct ReadOptions {
  std::optional<uint32_t> rounds;
  std::optional<bool> float32_features;
  std::vector<std::string> category_columns;
  bool all_rounds = false;  // Unless `rounds` is set, ignore best_iteration, as FIL does.
};

// Safe on untrusted bytes. Refuses a model that cannot be scored exactly as its library would.
absl::StatusOr<Model> ReadModel(std::string_view bytes, const ReadOptions& options = {});

}  // namespace understory
