#include "server/repository/listing.h"

#include <sys/stat.h>

#include <algorithm>
#include <span>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/bundle/fil_config.h"
#include "server/repository/repository.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::vector<std::string>> NamesIn(const fs::path& folder, bool of_folders) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    std::error_code ignored;
    std::string name = it->path().filename();
    // A link that leads nowhere may be a folder whose mount was lost.
    const bool dangles = it->is_symlink(ignored) && !it->exists(ignored);
    if (name[0] == '.' || (it->is_directory(ignored) != of_folders && !dangles)) continue;
    names.push_back(std::move(name));
  }
  if (error) return Invalid(Printable(folder.string()), ": ", error.message());
  std::ranges::sort(names);
  return names;
}

// If the configuration is broken, each version will say so when it is loaded.
void ApplyVersionPolicy(const fs::path& path, ModelFolder& model) {
  const absl::StatusOr<std::optional<FilConfig>> config = FilConfig::Read(path);
  if (!config.ok() || !config->has_value() || model.versions.empty()) return;
  int64_t newer = std::ssize(model.versions);
  for (auto it = model.versions.begin(); it != model.versions.end();) {
    it = (*config)->Serves(it->first, --newer) ? std::next(it) : model.versions.erase(it);
  }
  if (model.versions.empty()) {
    model.error = Invalid((*config)->place, ": its version_policy takes none of the versions");
  }
}

bool IsModelFile(std::string_view name) {
  return name.starts_with("model.") || name.starts_with("member") || name.starts_with("xgboost.");
}

// A link to one of the model's versions, such as "latest", is only another name for it.
bool LooksLikeAnotherVersion(const fs::path& folder, const ModelFolder& model) {
  std::error_code ignored;
  for (const auto& [number, version] : model.versions) {
    if (fs::equivalent(folder, version.path, ignored)) return false;
  }
  return fs::is_directory(folder, ignored) &&
         (std::ranges::any_of(folder.filename().string(), absl::ascii_isdigit) ||
          std::ranges::any_of(NamesIn(folder, false).value_or(std::vector<std::string>()),
                              IsModelFile));
}

bool IsModelName(const std::string& name) {
  return !name.empty() && name == Printable(name) && !absl::StrContains(name, ':');
}

std::optional<uint32_t> NumberOf(const std::string& folder) {
  return ModelName::Parse(":" + folder).version;
}

ModelFolder ListModel(const fs::path& path, const std::string& name) {
  if (!IsModelName(name)) {
    return {.error = Invalid(
                "a model's name must be printable UTF-8 without a colon; rename its folder")};
  }
  const absl::StatusOr<std::vector<std::string>> subfolders = NamesIn(path, true);
  if (!subfolders.ok()) return {.error = subfolders.status()};
  ModelFolder model{.labels_path = path / "labels.json"};
  model.labels = Fingerprint::OfFile(model.labels_path);
  std::vector<std::string> others;
  for (const std::string& subfolder : *subfolders) {
    const std::optional<uint32_t> number = NumberOf(subfolder);
    if (!number) {
      others.push_back(subfolder);
      continue;
    }
    const auto [entry, is_new] = model.versions.try_emplace(*number, path / subfolder);
    entry->second.fingerprint = Fingerprint::OfFolder(path / subfolder);
    for (const int i : {0, 1}) {
      const char* file = i == 0 ? "preprocessing.json" : "serving.json";
      entry->second.own_files[i] =
          absl::StrContains(entry->second.fingerprint.text, absl::StrCat("/", file, " "));
    }
    if (is_new) continue;
    entry->second.error = Invalid("two folders are numbered ", *number);
    entry->second.fingerprint.text += " twice";
  }
  std::erase_if(others, [&](const std::string& other) {
    return !LooksLikeAnotherVersion(path / other, model);
  });
  if (!others.empty()) {
    const auto quoted = [](std::string* out, const std::string& other) { *out += Quote(other); };
    const auto last_few = std::span(others).last(std::min<size_t>(others.size(), 10));
    model.misnamed =
        Invalid(Printable(path.string()), ": not served: ", absl::StrJoin(last_few, ", ", quoted),
                "; name a version's folder with a whole number up to 4294967295, such as 2 or "
                "2612291330, or start its name with a dot to hide it");
  }
  ApplyVersionPolicy(path, model);
  return model;
}

}  // namespace

Fingerprint Fingerprint::OfFile(const fs::path& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0 && lstat(path.c_str(), &facts) != 0) return {};
  return {
      absl::StrCat(facts.st_ino, " ", facts.st_size, " ", facts.st_mtim.tv_sec, ".",
                   facts.st_mtim.tv_nsec, " ", facts.st_ctim.tv_sec, ".", facts.st_ctim.tv_nsec),
      facts.st_size};
}

Fingerprint Fingerprint::OfFolder(const fs::path& path) {
  if (std::error_code ignored; fs::is_regular_file(path, ignored)) {
    Fingerprint all = OfFile(path);
    for (const char* own : {"preprocessing.json", "serving.json"}) {
      all.text += "/" + OfFile(path.parent_path() / own).text;
    }
    return all;
  }
  const absl::StatusOr<std::vector<std::string>> names = NamesIn(path, false);
  if (!names.ok()) return {names.status().ToString()};
  Fingerprint all{OfFile(path.parent_path() / FilConfig::kFileName).text + "/"};
  for (const std::string& name : *names) {
    const Fingerprint file = OfFile(path / name);
    absl::StrAppend(&all.text, name, " ", file.text, "/");
    if (IsModelFile(name) || name.ends_with(".json") || names->size() == 1) {
      all.bytes += file.bytes;
    }
  }
  return all;
}

Root Root::Of(const fs::path& path, const std::string& name) {
  std::error_code ignored;
  const auto inside = [](const fs::path& folder, bool of_folders) {
    return NamesIn(folder, of_folders).value_or(std::vector<std::string>());
  };
  const auto has_versions = [&](const fs::path& folder) {
    return std::ranges::any_of(inside(folder, true),
                               [](const std::string& each) { return NumberOf(each).has_value(); });
  };
  if (std::ranges::any_of(inside(path, true),
                          [&](const std::string& each) { return has_versions(path / each); })) {
    return {path};
  }
  const fs::path whole = (fs::absolute(path, ignored) / "").lexically_normal().parent_path();
  const auto named = [&](const fs::path& folder) {
    return !name.empty()                    ? name
           : IsModelName(folder.filename()) ? folder.filename().string()
                                            : "model";
  };
  if (has_versions(path)) return {path, Kind::kModel, named(whole)};
  const std::vector<std::string> files = inside(path, false);
  const bool is_bundle =
      fs::is_regular_file(path, ignored) || std::ranges::any_of(files, IsModelFile) ||
      std::ranges::count(files, "MLmodel") > 0 || std::ranges::count(files, "xgboost-model") > 0 ||
      (!files.empty() && inside(path, true).empty());
  if (!is_bundle) return {path};
  const std::optional<uint32_t> number = NumberOf(whole.filename());
  return {whole, Kind::kVersion, named(number ? whole.parent_path() : ""), number.value_or(1)};
}

absl::StatusOr<Listing> List(const Root& root) {
  if (root.kind == Root::Kind::kModel) return Listing{{root.name, ListModel(root.path, root.name)}};
  if (root.kind == Root::Kind::kVersion) {
    return Listing{
        {root.name, {.versions = {{root.version, {root.path, Fingerprint::OfFolder(root.path)}}}}}};
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesIn(root.path, true));
  Listing listing;
  for (const std::string& name : names) {
    listing[Printable(name)] = ListModel(root.path / name, name);
  }
  return listing;
}

}  // namespace understory
