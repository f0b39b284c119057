#include "models/bundle/bundle_files.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/bundle/fil_config.h"
#include "models/digest/sha256.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

// Export puts this among a model file's free-form attributes. Together with the list of files in
// serving.json, it reveals a partly copied bundle, whichever file was copied first.
constexpr std::string_view kExportMark = "understory:needs-serving.json";

using Paths = std::vector<fs::path>;

bool IsMember(std::string_view name) {
  return absl::ConsumePrefix(&name, "member") && !name.empty() && absl::ascii_isdigit(name[0]);
}

// Ignoring our two JSON files, returns the only file in the folder, the only one named model.*, or
// those of an ensemble's members.
absl::StatusOr<Paths> FindModelFiles(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    std::error_code ignored;
    if (name != kPreprocessing && name != kServing && name[0] != '.' &&
        !it->is_directory(ignored)) {
      names.push_back(name);
    }
  }
  if (error) return Invalid(Printable(folder.string()), ": ", error.message());
  if (names.empty() || (names.size() == 1 && names[0] == "labels.json")) {
    return Invalid(Printable(folder.string()),
                   ": there is no model file here; name a version's folder, such as NAME/1");
  }
  std::ranges::sort(names);
  const std::string all = Printable(absl::StrJoin(names, ", "));
  // A misspelt preprocessing.json must not be passed over: the trees would score raw columns.
  const auto is_other_json = [](const std::string& name) {
    return name.ends_with(".json") && name != "model.json" && !IsMember(name);
  };
  const auto is_model = [](const std::string& name) { return name.starts_with("model."); };
  if (names.size() > 1 && std::ranges::none_of(names, is_other_json)) {
    const bool has_one = std::ranges::any_of(names, is_model);
    std::erase_if(names,
                  [&](const auto& name) { return has_one ? !is_model(name) : !IsMember(name); });
  }
  if (names.size() == 1 || (!names.empty() && std::ranges::all_of(names, IsMember))) {
    Paths paths;
    for (const std::string& name : names) paths.push_back(folder / name);
    return paths;
  }
  return Invalid(
      Printable(folder.string()), ": it holds ", all,
      ", but a bundle is one model file, with preprocessing.json and serving.json if needed");
}

absl::StatusOr<Paths> FindModelFiles(const fs::path& folder, const FilConfig& fil) {
  const std::string& chosen = fil.message.default_model_filename();
  if (!chosen.empty()) return Paths{folder / chosen};
  std::error_code error;
  const bool is_there = !fil.model_file.empty() && fs::exists(folder / fil.model_file, error);
  return is_there ? Paths{folder / fil.model_file} : FindModelFiles(folder);
}

}  // namespace

absl::StatusOr<BundleFiles> BundleFiles::Read(const fs::path& path, const FilConfig* fil) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  std::optional<MlflowModel> mlflow;
  if (is_folder && fil == nullptr) {
    ASSIGN_OR_RETURN(mlflow, MlflowModel::Read(path));
  }
  ASSIGN_OR_RETURN(const Paths models, !is_folder       ? Paths{path}
                                       : mlflow         ? Paths{path / mlflow->file}
                                       : fil == nullptr ? FindModelFiles(path)
                                                        : FindModelFiles(path, *fil));
  BundleFiles files{.folder = models[0].parent_path(), .mlflow = std::move(mlflow)};
  for (const fs::path& model : models) {
    ASSIGN_OR_RETURN(files.models[model.filename()], ReadFile(model));
  }
  for (const auto& [name, file] :
       {std::pair(kPreprocessing, &files.preprocessing), {kServing, &files.serving}}) {
    // A broken link counts as present, so that it is reported.
    if (!fs::exists(fs::symlink_status(files.folder / name, error))) continue;
    ASSIGN_OR_RETURN(*file, ReadFile(files.folder / name));
  }
  return files;
}

absl::Status BundleFiles::CheckWhole(const v1::Serving& settings) const {
  const auto& [model_name, model] = *models.begin();
  if (!serving && absl::StrContains(model, kExportMark)) {
    return Invalid(PlaceOf(model_name),
                   ": it was exported with a serving.json, which is not beside it; copy all of the "
                   "version's files");
  }
  if (models.size() > 1 && !settings.has_ensemble()) {
    return Invalid(PlaceOf(kServing),
                   ": there are several model files, so it needs an \"ensemble\"");
  }
  for (const auto& [name, digest] : settings.files()) {
    if (!models.contains(name) && name != kPreprocessing && !settings.has_ensemble()) {
      return Invalid(PlaceOf(kServing), ": \"files\" lists ", Quote(name),
                     ", but the model file is ", Quote(model_name));
    }
    if (!models.contains(name) && (name != kPreprocessing || !preprocessing)) {
      return Invalid(
          PlaceOf(name),
          ": serving.json lists it, but it is not there; copy all of the version's files",
          settings.has_ensemble() ? ", and name their folder" : "");
    }
    const std::string& contents = models.contains(name) ? models.at(name) : *preprocessing;
    if (digest.empty() || absl::EqualsIgnoreCase(digest, Sha256({contents}))) continue;
    return Invalid(PlaceOf(name),
                   ": it is not the file that serving.json lists; copy it again or, if you changed "
                   "it on purpose, set its digest under \"files\" to \"\"");
  }
  return absl::OkStatus();
}

std::string BundleFiles::Digest(const FilConfig* fil) const {
  std::vector<std::string_view> pieces;
  pieces.reserve(models.size() + 3);
  for (const auto& [name, model] : models) pieces.emplace_back(model);
  if (preprocessing) pieces.emplace_back(*preprocessing);
  if (serving) pieces.emplace_back(*serving);
  if (fil != nullptr) pieces.emplace_back(fil->text);
  return Sha256(pieces);
}

std::string BundleFiles::PlaceOf(std::string_view name) const {
  return Printable((folder / name).string());
}

}  // namespace understory
