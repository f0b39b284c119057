// Reads a bundle, which is one version of a model on disk: a model file, and optionally a
// preprocessing.json and a serving.json in the same folder. An ensemble has a file for each member.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "models/bundle/ensemble.h"
#include "models/bundle/mlflow.h"
#include "models/bundle/output_stage.h"
#include "models/model.h"
#include "understory/v1/bundle.pb.h"

namespace understory {

struct BundleFiles;
struct FilConfig;

struct Bundle {
  Model model;
  v1::Preprocessing preprocessing;           // Empty if there is no preprocessing.json.
  v1::Serving serving;                       // Empty if there is no serving.json.
  std::shared_ptr<const Ensemble> ensemble;  // Null if the forest's margins are the model's.
  OutputStage output;
  // Covers the model files, preprocessing.json, serving.json and config.pbtxt, in that order.
  std::string sha256;
  std::shared_ptr<const FilConfig> fil;  // Null unless the model has a config.pbtxt.
  std::optional<MlflowModel> mlflow;     // Unset unless MLflow saved it.
};

// `path` is the model file or its folder. `fil` is the model's parsed config.pbtxt, if it has one.
// For `feature_memory`, see ReadOptions. Errors start with the name of the file at fault.
absl::StatusOr<Bundle> ReadBundle(const std::filesystem::path& path,
                                  std::shared_ptr<const FilConfig> fil = nullptr,
                                  int64_t feature_memory = INT64_MAX);

// The same, for files that are already in memory.
absl::StatusOr<Bundle> ParseBundle(const BundleFiles& files, std::shared_ptr<const FilConfig> fil,
                                   int64_t feature_memory);

// Reads a preprocessing.json by itself, under any name.
absl::StatusOr<v1::Preprocessing> ReadPreprocessing(const std::filesystem::path& path);

}  // namespace understory
