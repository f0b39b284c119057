// What a repository's folder holds at one moment, reading no file but config.pbtxt.
#pragma once

#include <bitset>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace understory {

// Tells whether files have changed. It differs once any of them has been written, replaced, added
// or removed, even by the swap of a link above them. It is empty if there are no files.
struct Fingerprint {
  static Fingerprint OfFile(const std::filesystem::path& path);
  // Covers a version's folder and the config.pbtxt beside it, or a model file and our two beside
  // it.
  static Fingerprint OfFolder(const std::filesystem::path& path);

  bool operator==(const Fingerprint&) const = default;

  std::string text;
  int64_t bytes = 0;
};

struct VersionFolder {
  std::filesystem::path path;
  Fingerprint fingerprint;
  absl::Status error;
  std::bitset<2> own_files;  // Whether it has a preprocessing.json, and a serving.json.
};

struct ModelFolder {
  std::filesystem::path labels_path;
  Fingerprint labels;
  std::map<uint32_t, VersionFolder> versions;
  absl::Status error;     // If set, what versions it has is unknown.
  absl::Status misnamed;  // Names the folders that look like versions, but have no usable number.
};

// By the model's name, made printable.
using Listing = std::map<std::string, ModelFolder, std::less<>>;

// What a server was pointed at. That is settled once, so a mount that is later lost changes
// nothing.
struct Root {
  enum class Kind : uint8_t {
    kRepository,  // NAME/VERSION/ folders.
    kModel,       // VERSION/ folders.
    kVersion,     // One bundle's folder, or a model file.
  };

  // A single model is called `name` or, if that is empty, as its folders suggest: credit/3 is
  // version 3 of credit, and all else is version 1 of "model".
  static Root Of(const std::filesystem::path& path, const std::string& name = "");

  std::filesystem::path path;
  Kind kind = Kind::kRepository;
  std::string name;
  uint32_t version = 1;
};

// It leaves out the versions that a config.pbtxt does not serve, and hidden entries, since
// Kubernetes keeps a volume's contents in "..data".
absl::StatusOr<Listing> List(const Root& root);

}  // namespace understory
