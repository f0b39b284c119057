#include "models/bundle/bundle_files.h"

#include <openssl/evp.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/bundle/fil_config.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

// Export puts this among a model file's free-form attributes. Together with the list of files in
// serving.json, it reveals a partly copied bundle, whichever file was copied first.
constexpr std::string_view kExportMark = "understory:needs-serving.json";

// Ignoring our two JSON files, returns the only file in the folder, or the only one named model.*.
absl::StatusOr<fs::path> FindModelFile(const fs::path& folder) {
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
  if (names.empty()) {
    return Invalid(Printable(folder.string()),
                   ": there is no model file here; name a version's folder, such as NAME/1");
  }
  std::ranges::sort(names);
  const std::string all = Printable(absl::StrJoin(names, ", "));
  // A misspelt preprocessing.json must not be passed over: the trees would score raw columns.
  const auto is_other_json = [](const std::string& name) {
    return name.ends_with(".json") && name != "model.json";
  };
  if (names.size() > 1 && std::ranges::none_of(names, is_other_json)) {
    std::erase_if(names, [](const std::string& name) { return !name.starts_with("model."); });
  }
  if (names.size() == 1) return folder / names[0];
  return Invalid(
      Printable(folder.string()), ": it holds ", all,
      ", but a bundle is one model file, with preprocessing.json and serving.json if needed");
}

absl::StatusOr<fs::path> FindModelFile(const fs::path& folder, const FilConfig& fil) {
  const std::string& chosen = fil.message.default_model_filename();
  if (!chosen.empty()) return folder / chosen;
  std::error_code error;
  const bool is_there = !fil.model_file.empty() && fs::exists(folder / fil.model_file, error);
  return is_there ? folder / fil.model_file : FindModelFile(folder);
}

std::string Sha256(std::initializer_list<std::string_view> pieces) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  EVP_DigestInit(context.get(), EVP_sha256());
  for (const std::string_view piece : pieces) {
    EVP_DigestUpdate(context.get(), piece.data(), piece.size());
  }
  std::string digest(32, '\0');
  EVP_DigestFinal(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest);
}

}  // namespace

absl::StatusOr<BundleFiles> BundleFiles::Read(const fs::path& path, const FilConfig* fil) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  ASSIGN_OR_RETURN(const fs::path model, !is_folder       ? path
                                         : fil == nullptr ? FindModelFile(path)
                                                          : FindModelFile(path, *fil));
  BundleFiles files{.folder = model.parent_path(), .model_name = model.filename()};
  ASSIGN_OR_RETURN(files.model, ReadFile(model));
  for (const auto& [name, file] :
       {std::pair(kPreprocessing, &files.preprocessing), {kServing, &files.serving}}) {
    // A broken link counts as present, so that it is reported.
    if (!fs::exists(fs::symlink_status(files.folder / name, error))) continue;
    ASSIGN_OR_RETURN(*file, ReadFile(files.folder / name));
  }
  return files;
}

absl::Status BundleFiles::CheckWhole(const v1::Serving& settings) const {
  if (!serving && absl::StrContains(model, kExportMark)) {
    return Invalid(PlaceOf(model_name),
                   ": it was exported with a serving.json, which is not beside it; copy all of the "
                   "version's files");
  }
  for (const auto& [name, digest] : settings.files()) {
    if (name != model_name && name != kPreprocessing) {
      return Invalid(PlaceOf(kServing), ": \"files\" lists ", Quote(name),
                     ", but the model file is ", Quote(model_name));
    }
    if (name == kPreprocessing && !preprocessing) {
      return Invalid(
          PlaceOf(name),
          ": serving.json lists it, but it is not there; copy all of the version's files");
    }
    const std::string& contents = name == model_name ? model : *preprocessing;
    if (digest.empty() || absl::EqualsIgnoreCase(digest, Sha256({contents}))) continue;
    return Invalid(PlaceOf(name),
                   ": it is not the file that serving.json lists; copy it again or, if you changed "
                   "it on purpose, set its digest under \"files\" to \"\"");
  }
  return absl::OkStatus();
}

std::string BundleFiles::Digest(const FilConfig* fil) const {
  return Sha256({model, preprocessing.value_or(""), serving.value_or(""),
                 fil == nullptr ? std::string_view() : fil->text});
}

std::string BundleFiles::PlaceOf(std::string_view name) const {
  return Printable((folder / name).string());
}

}  // namespace understory
