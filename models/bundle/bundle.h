// Reads one version of a model from disk: a model file, with the preprocessing.json and
// serving.json beside it if there are such.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "models/bundle/output_stage.h"
#include "models/model.h"
#include "understory/v1/bundle.pb.h"

namespace understory {

struct FilConfig;

struct Bundle {
  Model model;
  v1::Preprocessing preprocessing;  // Empty if it has none.
  v1::Serving serving;              // The same.
  OutputStage output;
  // Of the bytes of the model file, preprocessing.json, serving.json and config.pbtxt, in that
  // order.
  std::string sha256;
  std::shared_ptr<const FilConfig> fil;  // Null unless it was read with one.
};

// `path` is the model file or its folder. Errors start with the name of the file at fault. `fil` is
// its model's configuration, if any.
absl::StatusOr<Bundle> ReadBundle(const std::filesystem::path& path,
                                  std::shared_ptr<const FilConfig> fil = nullptr);

// A bundle with no trees, which is good for transforming alone.
absl::StatusOr<Bundle> BundleOf(v1::Preprocessing state);

// The same from a preprocessing.json under any name.
absl::StatusOr<Bundle> ReadPreprocessing(const std::filesystem::path& path);

}  // namespace understory
