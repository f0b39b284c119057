// The models that a server holds, by name and version. Immutable once opened, so safe to share.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/repository/served_model.h"

namespace understory {

class Repository {
 public:
  using Loaded = absl::StatusOr<std::shared_ptr<const ServedModel>>;
  using Versions = std::map<uint32_t, Loaded>;

  // Loads each FOLDER/NAME/VERSION. A version that fails is kept with its error, and stops no
  // other.
  static absl::StatusOr<Repository> Open(const std::filesystem::path& folder,
                                         const Devices& devices);

  // Loads one model file or bundle folder as version 1 of `name`, or fails.
  static absl::StatusOr<Repository> OpenOne(const std::filesystem::path& path,
                                            const std::string& name, const Devices& devices);

  // "name:3", or "name" for the newest version that loaded.
  Loaded Pin(std::string_view model) const;

  const std::map<std::string, Versions, std::less<>>& models() const { return models_; }

 private:
  std::map<std::string, Versions, std::less<>> models_;
};

}  // namespace understory
