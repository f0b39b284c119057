#include "models/bundle/fil_config.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/text_format.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

namespace io = google::protobuf::io;

constexpr size_t kMostBytes = 1 << 20;

// These settings only tune Triton's performance or metrics, and cannot change an answer.
constexpr std::string_view kTuningSettings[] = {
    "dynamic_batching", "instance_group", "metric_tags",   "model_metrics",
    "model_warmup",     "optimization",   "response_cache"};

struct ModelType {
  std::string_view name;
  std::string_view library;
  std::string_view file;
};

constexpr ModelType kModelTypes[] = {{"xgboost", "XGBoost", "xgboost.model"},
                                     {"xgboost_json", "XGBoost", "xgboost.json"},
                                     {"xgboost_ubj", "XGBoost", "xgboost.ubj"},
                                     {"lightgbm", "LightGBM", "model.txt"},
                                     {"treelite_checkpoint", "Treelite", "checkpoint.tl"}};

class FirstError final : public io::ErrorCollector {
 public:
  void RecordError(int line, io::ColumnNumber /*column*/, absl::string_view message) override {
    status.Update(Invalid("line ", line + 1, ": ", Printable(message)));
  }

  absl::Status status;
};

// Removes the tuning settings and keeps the line numbers. Protobuf's own skipping of unknown fields
// cannot handle `name [...]`, and would let a misspelt setting pass.
absl::StatusOr<std::string> WithoutTuning(std::string_view text) {
  io::ArrayInputStream input(text.data(), static_cast<int>(text.size()));
  FirstError error;
  io::Tokenizer tokens(&input, &error);
  tokens.set_comment_style(io::Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  std::string kept;
  bool skipping = false;
  int depth = 0;
  for (int line = 0; tokens.Next() && error.status.ok();) {
    const io::Tokenizer::Token& token = tokens.current();
    if (depth == 0 && token.type == io::Tokenizer::TYPE_IDENTIFIER &&
        tokens.previous().text != ":") {
      skipping = std::ranges::count(kTuningSettings, token.text) > 0;
      if (!skipping &&
          inference::ModelConfig::descriptor()->FindFieldByName(token.text) == nullptr) {
        return Invalid("line ", token.line + 1, ": the setting ", Quote(token.text),
                       " is not one that Understory honours; remove it");
      }
    }
    depth += token.text == "{" || token.text == "[" || token.text == "<";
    depth -= token.text == "}" || token.text == "]" || token.text == ">";
    if (depth < 0) return Invalid("line ", token.line + 1, ": nothing is open for ", token.text);
    kept.append(token.line - std::exchange(line, token.line), '\n');
    if (!skipping) absl::StrAppend(&kept, token.text, " ");
  }
  RETURN_IF_ERROR(error.status);
  // Without this check, an unclosed tuning setting would hide the rest of the file.
  if (depth > 0) return Invalid("it ends before all of its brackets are closed");
  return kept;
}

absl::StatusOr<bool> ReadBool(std::string_view text) {
  if (text == "true" || text == "false") return text == "true";
  return Invalid(Quote(text), " is not \"true\" or \"false\"");
}

// Unknown parameters are ignored: they either tune FIL or are user data that FIL never reads.
absl::Status SetParameter(const std::string& key, std::string_view text, FilConfig& config) {
  if (key == "model_type") {
    const auto* type = std::ranges::find(kModelTypes, text, &ModelType::name);
    if (type == std::end(kModelTypes)) {
      return Invalid(Quote(text),
                     " is not xgboost, xgboost_json, xgboost_ubj, lightgbm or treelite_checkpoint");
    }
    config.library = type->library;
    config.model_file = type->file;
  } else if (key == "predict_proba") {
    ASSIGN_OR_RETURN(config.predict_proba, ReadBool(text));
  } else if (key == "is_classifier" || key == "output_class") {
    ASSIGN_OR_RETURN(const bool value, ReadBool(text));
    // Where both are given, FIL obeys output_class.
    if (key == "output_class" || !config.message.parameters().contains("output_class")) {
      config.is_classifier = value;
    }
  } else if (key == "threshold") {
    const double value = ParseDouble(absl::StripAsciiWhitespace(text)).value_or(HUGE_VAL);
    if (!(std::abs(value) < 1e38)) return Invalid(Quote(text), " is not a finite number");
    config.threshold = static_cast<float>(value);
  }
  return absl::OkStatus();
}

absl::Status CheckSettings(const inference::ModelConfig& message) {
  for (const std::string* kind : {&message.backend(), &message.platform()}) {
    if (kind->empty() || *kind == "fil") continue;
    return Invalid("it is for the back end ", Quote(*kind), ", and only \"fil\" is served");
  }
  if (message.model_transaction_policy().decoupled()) {
    return Invalid("model_transaction_policy is decoupled, but each request has one reply");
  }
  if (message.default_model_filename().find('/') != std::string::npos) {
    return Invalid("default_model_filename must be a name within the version's folder");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<FilConfig> FilConfig::Parse(std::string_view text) {
  if (text.size() > kMostBytes) return Invalid("it is larger than 1 MiB");
  ASSIGN_OR_RETURN(const std::string kept, WithoutTuning(absl::StripPrefix(text, "\xef\xbb\xbf")));
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  FilConfig config;
  config.text = text;
  if (!parser.ParseFromString(kept, &config.message)) {
    return error.status.ok() ? Invalid("it is not in protobuf's text format") : error.status;
  }
  RETURN_IF_ERROR(CheckSettings(config.message));
  for (const auto& [key, value] : config.message.parameters()) {
    RETURN_IF_ERROR(At(SetParameter(key, value.string_value(), config), "parameter ", Quote(key)));
  }
  return config;
}

absl::StatusOr<std::optional<FilConfig>> FilConfig::Read(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kFileName;
  std::error_code ignored;
  if (!exists(symlink_status(path, ignored))) return std::nullopt;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const std::string place = Printable(path.string());
  ASSIGN_OR_RETURN(FilConfig config, At(Parse(text), place));
  const std::string& name = config.message.name();
  if (!name.empty() && name != folder.filename()) {
    return Invalid(place, ": it is for the model ", Quote(name),
                   ", which is not its folder's name");
  }
  config.place = place;
  return config;
}

bool FilConfig::Serves(uint32_t version, int64_t newer) const {
  const inference::ModelVersionPolicy& policy = message.version_policy();
  if (policy.has_specific()) return std::ranges::count(policy.specific().versions(), version) > 0;
  return policy.has_all() || newer < (policy.has_latest() ? policy.latest().num_versions() : 1);
}

}  // namespace understory
