// Reads the config.pbtxt of a model made for Triton's FIL (Forest Inference Library) back end.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "inference/model_config.pb.h"

namespace understory {

struct FilConfig {
  static constexpr std::string_view kFileName = "config.pbtxt";

  // Settings that only tune Triton are dropped, and so are unknown parameters. Any other setting
  // that is not honoured is refused by name.
  static absl::StatusOr<FilConfig> Parse(std::string_view text);

  // Reads the file in a model's folder, if there is one. Errors start with the file's name.
  static absl::StatusOr<std::optional<FilConfig>> Read(const std::filesystem::path& folder);

  // Whether the version policy serves `version`, given that `newer` versions are above it.
  bool Serves(uint32_t version, int64_t newer) const;

  inference::ModelConfig message;
  std::string text;        // As it was read, for the bundle's digest.
  std::string place;       // The file, for errors.
  std::string library;     // The prefix of ModelFacts::library that model_type implies.
  std::string model_file;  // The model file's default name for that model_type.
  std::optional<bool> is_classifier;
  bool predict_proba = false;
  std::optional<float> threshold;
};

}  // namespace understory
