// Reads one version of a model from disk: a model file alone, or a folder that holds one beside the
// optional preprocessing.json and serving.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "models/model.h"
#include "understory/v1/bundle.pb.h"

namespace understory {

inline constexpr uint32_t kFormatVersion = 1;
inline constexpr uint64_t kMaxFileBytes = uint64_t{1} << 32;

struct Bundle {
  Model model;
  v1::Serving serving;
  // Of the bytes of the model file, preprocessing.json and serving.json, in that order.
  std::string sha256;
};

// Errors start with the name of the file at fault.
absl::StatusOr<Bundle> ReadBundle(const std::filesystem::path& path);

}  // namespace understory
