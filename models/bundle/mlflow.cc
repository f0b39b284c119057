#include "models/bundle/mlflow.h"

#include "absl/strings/strip.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "yaml-cpp/yaml.h"

namespace understory {
namespace {

constexpr size_t kMostMlmodelBytes = 16 << 20;

std::string TextIn(const YAML::Node& node, const char* key) {
  return node && node[key] ? node[key].as<std::string>("") : "";
}

// The signature is JSON, which is YAML too.
void ReadSignature(const std::string& inputs, MlflowModel& model) {
  bool has_numbers_alone = true;
  model.columns.set_format_version(1);
  for (const YAML::Node& input : YAML::Load(inputs)) {
    const std::string name = TextIn(input, "name");
    const std::string type = TextIn(input, "type");
    if (name.empty() || type == "tensor") return;
    model.has_names = true;
    has_numbers_alone &= type == "double" || type == "float" || type == "long" ||
                         type == "integer" || type == "boolean";
    auto& column = *model.columns.add_columns();
    column.set_name(name);
    if (type == "float") column.set_width(v1::WIDTH_FLOAT32);
    auto& feature = *model.columns.add_features();
    feature.set_name(name);
    feature.set_column(name);
  }
  if (!has_numbers_alone) model.columns.Clear();
}

absl::StatusOr<MlflowModel> ParseMlmodel(const YAML::Node& root) {
  const YAML::Node flavors = root["flavors"];
  const std::string loader = TextIn(flavors["python_function"], "loader_module");
  const std::string library(absl::StripPrefix(loader, "mlflow."));
  const bool is_ours = library == "xgboost" || library == "lightgbm";
  MlflowModel model{is_ours ? TextIn(flavors[library], "data") : ""};
  if (model.file.empty() || model.file.ends_with(".pkl") || model.file.ends_with(".skops")) {
    return Invalid(
        "its model is not in a file that can be read without Python; export it with "
        "understory.export(mlflow.",
        is_ours || library == "catboost" ? library : "sklearn",
        R"(.load_model(FOLDER), "models/NAME", sample=X))");
  }
  if (model.file != std::filesystem::path(model.file).filename()) {
    return Invalid("its data, ", Quote(model.file), ", is not a file beside it");
  }
  model.is_classifier = TextIn(flavors[library], "model_class").ends_with("Classifier");
  ReadSignature(TextIn(root["signature"], "inputs"), model);
  return model;
}

}  // namespace

absl::StatusOr<std::optional<MlflowModel>> MlflowModel::Read(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "MLmodel";
  const std::string place = Printable(path.string());
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return std::nullopt;
  if (std::filesystem::file_size(path, error) > kMostMlmodelBytes && !error) {
    return Invalid(place, ": it is larger than 16 MiB");
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  try {
    return At(ParseMlmodel(YAML::Load(text)), place);
  } catch (const YAML::Exception& failure) {
    return Invalid(place, ": it is not as MLflow writes it: ", Printable(failure.msg));
  }
}

}  // namespace understory
