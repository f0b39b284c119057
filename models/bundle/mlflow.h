// What the file MLmodel says of a model folder that MLflow saved.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "understory/v1/preprocessing.pb.h"

namespace understory {

struct MlflowModel {
  // Unset if the folder has no MLmodel. A model that is a pickle, or CatBoost's binary, is refused,
  // with the line of Python that exports it.
  static absl::StatusOr<std::optional<MlflowModel>> Read(const std::filesystem::path& folder);

  std::string file;
  bool is_classifier = false;  // MLflow loads it as one, whose predict gives classes.
  // The signature's columns, each as a feature of its own. Empty unless they have names and are all
  // numbers. MLflow puts a request's columns in this order, though the file may have no names.
  v1::Preprocessing columns;
  bool has_names = false;
};

}  // namespace understory
