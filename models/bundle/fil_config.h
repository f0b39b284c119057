// The config.pbtxt of a model in a repository that was made for Triton's FIL back end.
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

  // From a model's folder; unset if that has no such file. Errors start with the file's name.
  static absl::StatusOr<std::optional<FilConfig>> Read(const std::filesystem::path& folder);

  // Whether the version policy takes a version that has this many above it.
  bool Serves(uint32_t version, int64_t newer) const;

  inference::ModelConfig message;
  std::string text;        // As it was read, for the bundle's digest.
  std::string place;       // The file, for errors.
  std::string library;     // How ModelFacts::library must start, by model_type.
  std::string model_file;  // Its usual name, by model_type.
  std::optional<bool> is_classifier;
  bool predict_proba = false;
  std::optional<float> threshold;
};

}  // namespace understory
