#include "server/repository/repository.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

// Hidden ones are left out: Kubernetes keeps a volume's contents in "..data".
absl::StatusOr<std::vector<std::string>> Subfolders(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    std::error_code ignored;
    std::string name = it->path().filename();
    if (name[0] != '.' && it->is_directory(ignored)) names.push_back(std::move(name));
  }
  if (error) return Invalid(Printable(folder.string()), ": ", error.message());
  return names;
}

std::optional<uint32_t> ParseVersion(std::string_view text) {
  uint32_t version = 0;
  const bool valid =
      std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &version);
  return valid ? std::optional(version) : std::nullopt;
}

// A model with no version to try is reported as a version 0 that failed.
Repository::Versions LoadVersions(const fs::path& folder, const std::string& name,
                                  const Devices& devices) {
  if (name != Printable(name) || name.find(':') != std::string::npos) {
    return {
        {0, Invalid("a model's name must be printable UTF-8 without a colon; rename its folder")}};
  }
  const absl::StatusOr<std::vector<std::string>> subfolders = Subfolders(folder);
  if (!subfolders.ok()) return {{0, subfolders.status()}};
  Repository::Versions versions;
  for (const std::string& subfolder : *subfolders) {
    const std::optional<uint32_t> version = ParseVersion(subfolder);
    if (!version) continue;
    versions[*version] = versions.contains(*version)
                             ? Invalid("two folders are numbered ", *version)
                             : ServedModel::Load(folder / subfolder, name, *version, devices);
  }
  if (versions.empty()) {
    versions[0] = Invalid(Printable(folder.string()),
                          ": it has no numbered folder; put the model file in ", name, "/1/");
  }
  return versions;
}

Repository::Loaded Pinned(std::string_view name, const Repository::Versions::value_type& version) {
  if (version.second.ok()) return version.second;
  return absl::FailedPreconditionError(
      absl::StrCat("version ", version.first, " of ", Quote(name),
                   " failed to load: ", version.second.status().message()));
}

}  // namespace

absl::StatusOr<Repository> Repository::Open(const fs::path& folder, const Devices& devices) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, Subfolders(folder));
  Repository repository;
  for (const std::string& name : names) {
    repository.models_[Printable(name)] = LoadVersions(folder / name, name, devices);
  }
  return repository;
}

absl::StatusOr<Repository> Repository::OpenOne(const fs::path& path, const std::string& name,
                                               const Devices& devices) {
  Repository repository;
  ASSIGN_OR_RETURN(repository.models_[name][1], ServedModel::Load(path, name, 1, devices));
  return repository;
}

Repository::Loaded Repository::Pin(std::string_view model) const {
  if (model.empty()) return Invalid("the request names no model; ListModels lists them");
  const std::string_view name = model.substr(0, model.find(':'));
  const auto found = models_.find(name);
  if (found == models_.end()) {
    return absl::NotFoundError(
        absl::StrCat("there is no model named ", Quote(name), "; ListModels lists them"));
  }
  const Versions& versions = found->second;
  if (name == model) {
    for (const auto& [version, loaded] : std::views::reverse(versions)) {
      if (loaded.ok()) return loaded;
    }
    return Pinned(name, *versions.rbegin());
  }
  const std::string_view wanted = model.substr(name.size() + 1);
  const std::optional<uint32_t> version = ParseVersion(wanted);
  if (version && versions.contains(*version)) return Pinned(name, *versions.find(*version));
  return absl::NotFoundError(absl::StrCat(Quote(name), " has no version ", Quote(wanted),
                                          "; its newest is ", versions.rbegin()->first));
}

}  // namespace understory
