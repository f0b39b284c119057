#include "client/cli/environment.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

using Settings = std::map<std::string, std::string>;  // By flag.

// NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started.
const char* Variable(const std::string& name) { return std::getenv(name.c_str()); }
std::string TextOfVariable(const std::string& name) {
  return Variable(name) != nullptr ? Variable(name) : "";
}

// A platform chooses the port, even where the image has named one.
void AddPlatformSettings(Settings& settings) {
  for (const char* name : {"AIP_HTTP_PORT", "SAGEMAKER_BIND_TO_PORT"}) {
    if (TextOfVariable(name).empty()) continue;
    std::string& address = settings.try_emplace("http", "0.0.0.0:").first->second;
    address = address.substr(0, address.rfind(':') + 1) + Variable(name);
  }
  for (const auto& [flag, name] :
       {std::pair("health-route", "AIP_HEALTH_ROUTE"), {"predict-route", "AIP_PREDICT_ROUTE"}}) {
    if (!TextOfVariable(name).empty()) settings.try_emplace(flag, Variable(name));
  }
}

// Where Vertex AI, SageMaker, KServe or our own image has put the model. Empty if none has.
absl::StatusOr<std::string> MountedModels() {
  std::string stored = TextOfVariable("AIP_STORAGE_URI");
  if (absl::StrContains(stored, "://")) {
    return Invalid("AIP_STORAGE_URI is ", Quote(stored),
                   ", and Understory downloads nothing; copy the model into the image, and set "
                   "UNDERSTORY_MODELS");
  }
  if (!stored.empty()) return stored;
  for (const char* folder : {"/opt/ml/model", "/mnt/models", "/models"}) {
    if (std::error_code error; !std::filesystem::is_empty(folder, error) && !error) return folder;
  }
  return "";
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FlagsFromEnvironment(
    const std::vector<std::string>& flags, const std::vector<std::string>& given) {
  const auto is_given = [&](const std::string& flag) {
    return std::ranges::any_of(given, [&](const std::string& word) {
      return word.substr(0, word.find('=')) == "--" + flag;
    });
  };
  Settings settings;
  for (const std::string& flag : flags) {
    const std::string name =
        "UNDERSTORY_" + absl::StrReplaceAll(absl::AsciiStrToUpper(flag), {{"-", "_"}});
    if (flag == "help" || Variable(name) == nullptr || is_given(flag)) continue;
    settings[flag] = Variable(name);
    if (settings[flag].empty()) {
      return Invalid(name, " is empty; give it a value, or unset it");
    }
  }
  AddPlatformSettings(settings);
  if (!settings.contains("models") && !is_given("models")) {
    ASSIGN_OR_RETURN(settings["models"], MountedModels());
  }
  std::vector<std::string> words;
  for (const auto& [flag, value] : settings) {
    if (!value.empty() && !is_given(flag)) words.push_back(absl::StrCat("--", flag, "=", value));
  }
  return words;
}

}  // namespace understory::cli
