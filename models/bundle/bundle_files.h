// Finds and reads the files of one version of a model, and checks that none is missing.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "models/bundle/mlflow.h"
#include "models/formats/read_model.h"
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

  // The SHA-256 of the model files, preprocessing.json, serving.json and config.pbtxt, end to end.
  std::string Digest(const FilConfig* fil) const;

  // The path of a file in the folder, for errors.
  std::string PlaceOf(std::string_view name) const;

  std::filesystem::path folder;
  std::map<std::string, std::string> models;  // By name: one file, or an ensemble's members.
  std::optional<std::string> preprocessing;
  std::optional<std::string> serving;
  std::optional<MlflowModel> mlflow;
};

// How to read a model file, as a Serving or one of its ensemble's members says.
template <typename Message>
ReadOptions OptionsIn(const Message& message) {
  ReadOptions options;
  if (message.has_rounds()) options.rounds = message.rounds();
  if (message.feature_width() != v1::WIDTH_UNSPECIFIED) {
    options.float32_features = message.feature_width() == v1::WIDTH_FLOAT32;
  }
  return options;
}

}  // namespace understory
