// A model in memory: the program that turns columns into features, the trees, and their metadata.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "models/forest/forest.h"
#include "models/preprocessing/program.h"

namespace understory {

struct ModelFacts {
  // Returns a class's position, or the count of classes if there is none of that name.
  size_t FindClass(std::string_view name) const {
    const auto is_it = [&](const std::string& own) {
      return class_type == ValueType::kBool ? absl::EqualsIgnoreCase(own, name) : own == name;
    };
    return std::ranges::find_if(classes, is_it) - classes.begin();
  }

  std::string library;
  std::string objective;
  std::vector<std::string> classes;  // Empty unless it is a classifier.
  ValueType class_type = ValueType::kInteger;
  double threshold = 0.5;          // With one output, a prediction above this is the second class.
  std::string unexplainable;       // Why it cannot be explained, if it cannot.
  bool class_shares = false;       // Its predictions stand for probabilities, whatever its link.
  std::vector<std::string> notes;  // Choices made in reading it that affect its answers.
};

// The program has one feature for each of the forest's.
struct Model {
  Program program;
  Forest forest;
  ModelFacts facts;
};

// Whether the model is a classifier whose predictions are probabilities, and not raw scores.
inline bool GivesProbabilities(const ModelFacts& facts, Link link) {
  return !facts.classes.empty() && (link.kind == Link::Kind::kSigmoid ||
                                    link.kind == Link::Kind::kSoftmax || facts.class_shares);
}

}  // namespace understory
