// The readers of each library's format, and what they share. Callers use ReadModel instead.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/base/status.h"
#include "models/forest/forest.h"
#include "models/formats/json.h"
#include "models/formats/read_model.h"

namespace understory {

using enum Link::Kind;

struct ObjectiveInfo {
  std::string_view name;
  Link::Kind link;
  bool classifies = false;
};

absl::StatusOr<Model> ReadXgboost(const Json& document, const ReadOptions& options);
absl::StatusOr<Model> ReadLightgbm(std::string_view text, const ReadOptions& options);
absl::StatusOr<Model> ReadCatboost(const Json& document);
absl::StatusOr<Model> ReadTreelite(std::string_view bytes, const ReadOptions& options);

// Forest::Create, which also enforces ReadOptions::feature_memory.
inline absl::StatusOr<Forest> CreateForest(ForestSpec spec, const ReadOptions& options) {
  ASSIGN_OR_RETURN(Forest forest, Forest::Create(std::move(spec)));
  if (forest.features() * kFeatureBytes <= options.feature_memory) return forest;
  return absl::ResourceExhaustedError(absl::StrCat(
      "its ", forest.features(), " features need ", (forest.features() * kFeatureBytes >> 20) + 1,
      " MiB, and ", options.feature_memory >> 20, " MiB are free for models"));
}

// Returns "0", "1" and so on, for a classifier whose file does not name its classes.
inline std::vector<std::string> NumberedClasses(int outputs) {
  std::vector<std::string> classes(outputs == 1 ? 2 : outputs);
  for (size_t i = 0; i < classes.size(); ++i) classes[i] = std::to_string(i);
  return classes;
}

// Marks the columns that the trees split as categories, where column i is feature i.
inline void MarkCodeColumns(const Forest& forest, SchemaSpec& spec) {
  for (const Tree& tree : forest.trees()) {
    for (const Node& node : tree.nodes) {
      if (node.test == Node::Test::kInSet && node.feature >= 0 &&
          node.feature < forest.features()) {
        spec.columns[node.feature].kind = Column::Kind::kCode;
      }
    }
  }
}

// Errors go to the field's status. A tree saved without covers gets covers of zero.
Tree ReadXgboostTree(const Field& field);

}  // namespace understory
