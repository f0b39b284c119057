#include "models/formats/read_model.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "models/base/status.h"
#include "models/formats/json_parser.h"
#include "models/formats/readers.h"

namespace understory {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)

constexpr std::string_view kHowToSave =
    "save it with model.save_model(\"model.json\") in XGBoost, booster.save_model(\"model.txt\") "
    "in LightGBM, model.save_model(\"model.json\", format=\"json\") in CatBoost, or "
    "treelite.sklearn.import_model(model).serialize(\"model.tl\") for scikit-learn";

constexpr std::string_view kXgboostDump =
    "this is the output of XGBoost's dump_model, which leaves out the objective and the intercept; "
    "save the model with booster.save_model(\"model.json\")";

absl::Status CheckOptions(const ReadOptions& options, const ModelFacts& facts) {
  const auto only = [&](bool given, std::string_view key, std::string_view library) {
    if (!given || facts.library.starts_with(library)) return absl::OkStatus();
    return Invalid("serving.json sets ", key, ", which applies to ", library, " and not to ",
                   facts.library);
  };
  RETURN_IF_ERROR(only(options.rounds.has_value(), "rounds", "XGBoost"));
  RETURN_IF_ERROR(only(options.float32_features.has_value(), "feature_width", "Treelite"));
  return only(!options.category_columns.empty(), "category_columns", "LightGBM");
}

absl::StatusOr<Model> ReadDocument(const absl::StatusOr<Json>& document,
                                   const ReadOptions& options) {
  RETURN_IF_ERROR(document.status());
  absl::Status ignored;
  const Field root(*document, ignored);
  if (root["learner"].exists()) return ReadXgboost(*document, options);
  if (root["features_info"].exists()) return ReadCatboost(*document);
  if (root["Model"]["learner"].exists()) {
    return Invalid(
        "this is an XGBoost memory snapshot; load it and call save_model(\"model.json\")");
  }
  if (root[0]["nodeid"].exists() || root[0]["bias"].exists() || root[0].is_text()) {
    return Invalid(kXgboostDump);
  }
  if (root["tree_info"].exists()) {
    return Invalid(
        "this is the output of LightGBM's dump_model; save the model with "
        "booster.save_model(\"model.txt\")");
  }
  return Invalid("this JSON is not a model in a format that is recognised; ", kHowToSave);
}

// The earliest files have no signature, but a 136-byte header with zeros and then a booster's name.
bool IsOldXgboost(std::string_view bytes) {
  if (bytes.starts_with("binf") || bytes.starts_with("bs64")) return true;
  if (!absl::StrContains(bytes.substr(0, 136), '\0')) return false;
  const std::string_view after_header = bytes.substr(std::min<size_t>(bytes.size(), 136), 128);
  return absl::StrContains(after_header, "gbtree") || absl::StrContains(after_header, "dart") ||
         absl::StrContains(after_header, "gblinear");
}

absl::Status Unsupported(std::string_view bytes) {
  if (bytes.empty()) return Invalid("the file is empty");
  if (bytes.starts_with("CBM1")) {
    return Invalid(
        "this is CatBoost's binary .cbm format; save the model with "
        "model.save_model(\"model.json\", format=\"json\")");
  }
  if ((bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) ||
      bytes.starts_with("ccopy_reg\n")) {
    return Invalid("this is a Python pickle, which could run code and is never opened; ",
                   kHowToSave);
  }
  if (bytes.starts_with("booster[0]") || bytes.starts_with("0:[")) return Invalid(kXgboostDump);
  if (IsOldXgboost(bytes)) {
    return Invalid(
        "this is XGBoost's old binary format; convert it with XGBoost 3.0 or earlier: "
        "xgboost.Booster(model_file=path).save_model(\"model.json\")");
  }
  if (bytes.starts_with("version https://git-lfs")) {
    return Invalid("this is a Git LFS pointer and not the model; fetch it with git lfs pull");
  }
  if (bytes.starts_with("\x1f\x8b") || bytes.starts_with("PK") || bytes.starts_with("\x78\x5e") ||
      bytes.starts_with("\x78\x9c")) {
    return Invalid("this file is compressed; unpack it, or if it is a joblib pickle, ", kHowToSave);
  }
  return Invalid("this is not a model in a format that is recognised; ", kHowToSave);
}

absl::StatusOr<Model> Dispatch(std::string_view bytes, const ReadOptions& options) {
  // In UBJSON the opening brace is followed at once by a type marker, which JSON never has there.
  if (bytes.size() > 1 && bytes[0] == '{' && absl::StrContains("LlIiU#$", bytes[1])) {
    return ReadDocument(ParseUbjson(bytes), options);
  }
  const std::string_view text =
      absl::StripLeadingAsciiWhitespace(absl::StripPrefix(bytes, "\xef\xbb\xbf"));
  if (text.starts_with('{') || text.starts_with('[')) return ReadDocument(ParseJson(text), options);
  if (text.starts_with("tree\n") || text.starts_with("tree\r")) return ReadLightgbm(text, options);
  // A checkpoint starts with its major, minor and patch versions, as int32.
  if (bytes.size() >= 8 && bytes[0] >= 1 && bytes[0] <= 9 && bytes.substr(1, 3) == "\0\0\0"sv &&
      bytes.substr(5, 3) == "\0\0\0"sv) {
    return ReadTreelite(bytes, options);
  }
  return Unsupported(bytes);
}

}  // namespace

absl::StatusOr<Model> ReadModel(std::string_view bytes, const ReadOptions& options) {
  ASSIGN_OR_RETURN(Model model, Dispatch(bytes, options));
  RETURN_IF_ERROR(CheckOptions(options, model.facts));
  return model;
}

}  // namespace understory
