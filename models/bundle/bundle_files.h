// Finds and reads the files of one version of a model, and checks that none is missing.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "understory/v1/bundle.pb.h"

namespace understory {

struct FilConfig;

inline constexpr std::string_view kPreprocessing = "preprocessing.json";
inline constexpr std::string_view kServing = "serving.json";

struct BundleFiles {
  // `path` is a version's folder or its model file. `fil` is the model's config.pbtxt, or null.
  static absl::StatusOr<BundleFiles> Read(const std::filesystem::path& path, const FilConfig* fil);

  // Fails if the files are not those that were written together, as in the middle of a copy.
  absl::Status CheckWhole(const v1::Serving& settings) const;

  // The SHA-256 of the model file, preprocessing.json, serving.json and config.pbtxt, end to end.
  std::string Digest(const FilConfig* fil) const;

  // The path of a file in the folder, for errors.
  std::string PlaceOf(std::string_view name) const;

  std::filesystem::path folder;
  std::string model_name;
  std::string model;
  std::optional<std::string> preprocessing;
  std::optional<std::string> serving;
};

}  // namespace understory
