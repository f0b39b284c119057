#include "models/bundle/bundle.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/wire.h"
#include "models/bundle/bundle_files.h"
#include "models/bundle/versioned_json.h"
#include "models/formats/read_model.h"
#include "models/preprocessing/fitted.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

// Puts the preprocessing in front of a model that takes all of its features.
absl::Status Precede(Program fitted, Model& model) {
  std::vector<uint32_t> features(fitted.features().size());
  std::iota(features.begin(), features.end(), 0);
  RETURN_IF_ERROR(Connect(model.program, features, fitted).status());
  const Schema& inputs = model.program.schema();
  for (uint32_t i = 0; i < inputs.size() && !inputs.positional(); ++i) {
    if (inputs.Find(fitted.features()[i].name) != i) {
      return Invalid("its feature ", i + 1, " is ", Quote(fitted.features()[i].name),
                     ", but the model's is ", Quote(inputs.columns()[i].name));
    }
  }
  model.program = std::move(fitted);
  return absl::OkStatus();
}

absl::Status NameClasses(const v1::Preprocessing::Label& label, ModelFacts& facts) {
  ASSIGN_OR_RETURN(const Column column, LabelColumn(label));
  if (column.vocabulary == nullptr || facts.classes.empty()) return absl::OkStatus();
  if (column.vocabulary->size() != std::ssize(facts.classes)) {
    return Invalid("its label has ", column.vocabulary->size(), " classes, but the model has ",
                   facts.classes.size());
  }
  for (size_t i = 0; i < facts.classes.size(); ++i) facts.classes[i] = column.vocabulary->NameOf(i);
  // ValueType has the same order, after kUnknown.
  facts.class_type = static_cast<ValueType>(static_cast<int>(column.vocabulary->type()) + 1);
  return absl::OkStatus();
}

absl::Status MarkMissing(const v1::Serving& serving, Model& model) {
  if (!serving.has_missing() || std::isnan(serving.missing())) return absl::OkStatus();
  if (!model.facts.library.starts_with("XGBoost")) {
    return Invalid("it sets missing, which applies to XGBoost and not to ", model.facts.library);
  }
  model.program.MarkFeaturesMissing(serving.missing());
  model.facts.notes.push_back(
      absl::StrCat("reads a feature of ", FormatNumber(serving.missing()), " as missing"));
  return absl::OkStatus();
}

absl::Status NameClasses(const v1::Serving& serving, int outputs, ModelFacts& facts) {
  if (serving.classes().empty()) return absl::OkStatus();
  // A classifier may be trained with a regression's objective, and then its file has no classes.
  if (facts.classes.empty() && outputs == 1 && serving.output().has_threshold()) {
    facts.classes = {"0", "1"};
    facts.class_shares = true;
  }
  if (serving.classes_size() != std::ssize(facts.classes)) {
    return Invalid("it names ", serving.classes_size(), " classes, but the model has ",
                   facts.classes.size());
  }
  // If the model only numbers its classes from 0, any names will do, even other numbers.
  bool numbered = true;
  for (size_t i = 0; i < facts.classes.size(); ++i) numbered &= facts.classes[i] == absl::StrCat(i);
  for (int i = 0; i < serving.classes_size() && !numbered; ++i) {
    const std::string& name = serving.classes(i);
    if (name == facts.classes[i] || std::ranges::count(facts.classes, name) == 0) continue;
    return Invalid(
        "classes has ", Quote(name), " where the model has ", Quote(facts.classes[i]),
        ", which would swap its decisions; keep the model's order, or leave classes out");
  }
  facts.classes.assign(serving.classes().begin(), serving.classes().end());
  if (!v1::ValueType_IsValid(serving.class_type())) return Invalid("class_type is not a type");
  facts.class_type = static_cast<ValueType>(serving.class_type());
  const auto fits = [type = facts.class_type](const std::string& name) {
    if (type == ValueType::kBool) return ParseBool(name).has_value();
    const bool numeric = type == ValueType::kInteger || type == ValueType::kReal;
    return !numeric || ParseDouble(name).has_value();
  };
  // The names may have been edited by hand, and so may not be of the stated type.
  if (!std::ranges::all_of(facts.classes, fits)) facts.class_type = ValueType::kText;
  return absl::OkStatus();
}

absl::Status SetTypes(const v1::Serving& serving, Program& program) {
  for (const auto& [name, type] : serving.column_types()) {
    const std::optional<uint32_t> column = program.schema().Find(name);
    if (!column || !v1::ValueType_IsValid(type)) {
      return Invalid("column_types has ", Quote(name),
                     column ? " with no known type" : ", which is not among the model's columns");
    }
    program.SetType(*column, static_cast<ValueType>(type));
  }
  return absl::OkStatus();
}

absl::Status SetRules(const v1::Serving& serving, Program& program) {
  for (const auto& [name, message] : serving.rules()) {
    const std::optional<uint32_t> column = program.schema().Find(name);
    if (!column) {
      return Invalid("it has rules for ", Quote(name), ", which is not among the model's columns");
    }
    ASSIGN_OR_RETURN(
        const Rules rules,
        At(FromMessage(message, program.schema().columns()[*column]), "rules for ", Quote(name)));
    program.SetRules(*column, rules);
  }
  return absl::OkStatus();
}

// An unseen category that can move a score is flagged, unless the owner has a rule for it.
void FlagUnseen(const v1::Serving& serving, Model& model) {
  Program& program = model.program;
  const StepList scoring = program.Select(model.forest.used_features());
  for (const Step& step : scoring.steps) {
    if (!step.reads_column()) continue;
    const Column& column = program.schema().columns()[step.input];
    const auto given = serving.rules().find(column.name);
    if (column.vocabulary != nullptr && column.rules.unseen == Policy::kAllow &&
        (given == serving.rules().end() || given->second.unseen() == 0)) {
      program.FlagUnseen(step.input);
    }
  }
}

absl::Status AddOffsets(const v1::Serving& serving, int outputs, Program& program) {
  for (const bool is_exposure : {true, false}) {
    const std::string& name = is_exposure ? serving.exposure() : serving.offset();
    if (name.empty()) continue;
    const std::optional<uint32_t> column = program.schema().Find(name);
    if (!column || program.schema().columns()[*column].kind != Column::Kind::kNumber) {
      return Invalid(is_exposure ? "the exposure " : "the offset ", Quote(name),
                     " is not a column of numbers; list it in preprocessing.json");
    }
    if (outputs != 1) return Invalid("an exposure or an offset needs a model with one output");
    program.AddOffset(*column, is_exposure);
  }
  return absl::OkStatus();
}

absl::Status NameColumns(const v1::Preprocessing& columns, Model& model) {
  if (columns.features().empty()) {
    return Invalid(
        "its signature names columns that are not all numbers, and the model file names none; "
        "export it from Python");
  }
  ASSIGN_OR_RETURN(Program fitted, CompileFitted(columns));
  return Precede(std::move(fitted), model);
}

absl::StatusOr<Joined> ReadModels(const BundleFiles& files, const v1::Serving& serving,
                                  const v1::Preprocessing& state, const ReadOptions& options) {
  std::optional<Program> fitted;
  if (files.preprocessing) {
    ASSIGN_OR_RETURN(fitted, At(CompileFitted(state), files.PlaceOf(kPreprocessing)));
  }
  if (!serving.has_ensemble()) {
    const auto& [name, contents] = *files.models.begin();
    ASSIGN_OR_RETURN(Model model, At(ReadModel(contents, options), files.PlaceOf(name)));
    if (fitted) {
      RETURN_IF_ERROR(At(Precede(*std::move(fitted), model), files.PlaceOf(kPreprocessing)));
    }
    const Link link = model.forest.link();
    return Joined{std::move(model), nullptr, link};
  }
  if (!fitted || options.rounds || options.float32_features || !options.category_columns.empty() ||
      serving.has_missing()) {
    return Invalid(files.PlaceOf(kServing),
                   ": an ensemble needs a preprocessing.json, and takes none of rounds, "
                   "feature_width, category_columns and missing");
  }
  return At(JoinMembers(serving.ensemble(), *std::move(fitted), files, options.feature_memory),
            files.PlaceOf(kServing), ": ensemble");
}

}  // namespace

absl::StatusOr<Bundle> ReadBundle(const fs::path& path, std::shared_ptr<const FilConfig> fil,
                                  int64_t feature_memory) {
  ASSIGN_OR_RETURN(const BundleFiles files, BundleFiles::Read(path, fil.get()));
  return ParseBundle(files, std::move(fil), feature_memory);
}

absl::StatusOr<Bundle> ParseBundle(const BundleFiles& files, std::shared_ptr<const FilConfig> fil,
                                   int64_t feature_memory) {
  const std::string serving_path = files.PlaceOf(kServing);
  v1::Serving serving;
  if (files.serving) {
    ASSIGN_OR_RETURN(serving, At(ParseVersioned<v1::Serving>(*files.serving), serving_path));
  }
  RETURN_IF_ERROR(files.CheckWhole(serving));
  const std::string state_path = files.PlaceOf(kPreprocessing);
  v1::Preprocessing state;
  if (files.preprocessing) {
    ASSIGN_OR_RETURN(state,
                     At(ParseVersioned<v1::Preprocessing>(*files.preprocessing), state_path));
  }
  ReadOptions options = OptionsIn(serving);
  options.category_columns = {serving.category_columns().begin(), serving.category_columns().end()};
  options.all_rounds = fil != nullptr;
  options.feature_memory = feature_memory;
  ASSIGN_OR_RETURN(Joined joined, ReadModels(files, serving, state, options));
  auto& [model, ensemble, link] = joined;
  if (files.mlflow && files.mlflow->has_names && model.program.schema().positional()) {
    state = files.mlflow->columns;
    RETURN_IF_ERROR(At(NameColumns(state, model), files.PlaceOf("MLmodel")));
  }
  const int outputs = ensemble != nullptr ? ensemble->intercepts.size() : model.forest.outputs();
  if (state.has_label()) RETURN_IF_ERROR(At(NameClasses(state.label(), model.facts), state_path));
  RETURN_IF_ERROR(At(NameClasses(serving, outputs, model.facts), serving_path));
  RETURN_IF_ERROR(At(SetRules(serving, model.program), serving_path));
  RETURN_IF_ERROR(At(SetTypes(serving, model.program), serving_path));
  RETURN_IF_ERROR(At(MarkMissing(serving, model), serving_path));
  RETURN_IF_ERROR(At(AddOffsets(serving, outputs, model.program), serving_path));
  FlagUnseen(serving, model);
  ASSIGN_OR_RETURN(OutputStage output,
                   At(OutputStage::Create(serving.output(), link, outputs, model.facts),
                      serving_path, ": output"));
  if (!serving.exposure().empty() && output.log_slope() != 1) {
    return Invalid(serving_path, ": an exposure needs a model with a log link");
  }
  return Bundle{std::move(model),  std::move(state),        std::move(serving), ensemble,
                std::move(output), files.Digest(fil.get()), std::move(fil),     files.mlflow};
}

absl::StatusOr<v1::Preprocessing> ReadPreprocessing(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string json, ReadFile(path));
  return At(ParseVersioned<v1::Preprocessing>(json), Printable(path.string()));
}

}  // namespace understory
