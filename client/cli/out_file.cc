// Decides whether a command may write where --out says.
#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "client/cli/verbs.h"
#include "client/files/row_files.h"
#include "google/protobuf/util/json_util.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "understory/v1/preprocessing.pb.h"

namespace understory::cli {
namespace {

namespace fs = std::filesystem;

bool IsPreprocessing(const fs::path& path) {
  const absl::StatusOr<std::string> json = ReadFile(path);
  v1::Preprocessing state;
  return json.ok() && google::protobuf::util::JsonStringToMessage(*json, &state).ok() &&
         !state.features().empty();
}

// Whether the file is one of these, under any name, or lies in one that is a folder.
bool IsAmong(const fs::path& file, const std::vector<std::string>& paths) {
  std::error_code error;
  const fs::path whole = fs::weakly_canonical(fs::absolute(file, error), error);
  return std::ranges::any_of(paths, [&](const std::string& path) {
    for (fs::path each = whole; each.has_relative_path(); each = each.parent_path()) {
      if (fs::equivalent(path == "-" ? "/dev/stdin" : path, each, error)) return true;
    }
    return false;
  });
}

bool IsRows(const fs::path& path, const Command& command) {
  // A folder's files may be links to others elsewhere.
  return IsAmong(path, command.rows) ||
         IsAmong(path, ListRowFiles(command.rows).value_or(command.rows));
}

// A model file may have any name, so in a version's folder any other file counts as one.
std::optional<std::string> FindModelBeside(const fs::path& out, const Command& command) {
  if (out.filename() != "preprocessing.json") return std::nullopt;
  constexpr std::string_view kSuffixes[] = {".bin", ".json", ".model", ".tl", ".txt", ".ubj"};
  const bool is_version =
      std::ranges::all_of(out.parent_path().filename().string(), absl::ascii_isdigit);
  std::error_code error;
  for (fs::directory_iterator it(out.parent_path(), error), end; !error && it != end;
       it.increment(error)) {
    const fs::path& path = it->path();
    std::string name = path.filename();
    std::error_code ignored;
    if (name != out.filename() && name[0] != '.' && it->is_regular_file(ignored) &&
        !IsRows(path, command) &&
        (is_version || path.stem() == "model" ||
         std::ranges::count(kSuffixes, path.extension().string()) > 0)) {
      return name;
    }
  }
  return std::nullopt;
}

}  // namespace

absl::Status CheckOutFile(const Command& command) {
  const fs::path out = command.out;
  const std::string name = Printable(out.string());
  std::error_code error;
  if (out.has_parent_path() && !fs::is_directory(out.parent_path(), error)) {
    return Invalid(Printable(out.parent_path().string()), ": there is no such folder");
  }
  if (IsRows(out, command)) {
    return Invalid("--out would overwrite the rows, or be read as rows by the next run");
  }
  if (IsAmong(out, {command.explain.background, command.token_file,
                    command.server.empty() ? command.model : ""})) {
    return Invalid("--out would change the model, the background or the token; write it elsewhere");
  }
  if (command.verb != Verb::kFit || command.fit.force || !fs::is_regular_file(out, error) ||
      fs::is_empty(out, error)) {
    return absl::OkStatus();
  }
  if (!IsPreprocessing(out)) {
    return Invalid(
        name, " is not fitted preprocessing; choose another --out, or replace it with --force");
  }
  for (const fs::path& path : {fs::absolute(out, error), fs::canonical(out, error)}) {
    if (const std::optional<std::string> model = FindModelBeside(path, command)) {
      return Invalid(name, " stands beside ", Quote(*model),
                     ", whose answers would change with it; fit into a new version's folder, or "
                     "replace it with --force");
    }
  }
  return absl::OkStatus();
}

}  // namespace understory::cli
