#include "models/preprocessing/decoder.h"

#include <charconv>
#include <cmath>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/records.h"
#include "models/batch/row_error.h"
#include "models/preprocessing/fitted.h"

namespace understory {
namespace {

using google::protobuf::Value;
using Feature = v1::Preprocessing::Feature;

// Fills in `inverse` and returns true if the feature can be inverted. Apart from casts, its steps
// must be at most a categorify, or else an optional fill and then an optional normalize.
bool FindInverse(const Feature& feature, Decoder::Inverse& inverse) {
  std::vector<const v1::Step*> steps;
  for (const v1::Step& step : feature.steps()) {
    if (!step.has_cast()) steps.push_back(&step);
  }
  if (inverse.column.vocabulary != nullptr) {
    inverse.first_code = !steps.empty() && steps[0]->has_categorify() ? 1 : 0;
    return std::ssize(steps) == inverse.first_code && !inverse.column.unseen_is_last;
  }
  if (!steps.empty() && steps[0]->has_fill()) steps.erase(steps.begin());
  inverse.normalized = steps.size() == 1 && steps[0]->has_normalize();
  if (!inverse.normalized) return steps.empty();
  inverse.mean = steps[0]->normalize().mean();
  inverse.divisor = steps[0]->normalize().std() + kStdPadding;
  return true;
}

// Undoes normalize, preferring few digits within the rounding error: 39 and not 38.99999999.
double Denormalize(const Decoder::Inverse& inverse, double feature) {
  const double value = feature * inverse.divisor + inverse.mean;
  const bool narrow = inverse.column.float32 || RoundToFloat32(feature) == feature;
  const double slack = (narrow ? 0x1p-23 : 0x1p-52) *
                       (std::abs(feature * inverse.divisor) +
                        std::abs(inverse.mean) * (narrow && !inverse.column.float32 ? 0x1p-29 : 1));
  if (std::abs(std::round(value) - value) <= 2 * slack) return std::round(value) + 0.0;
  for (const int digits : {3, 6, 9, 12}) {
    char text[32];
    const char* end =
        std::to_chars(text, text + sizeof(text), value, std::chars_format::general, digits).ptr;
    const double shorter = ParseDouble({text, end}).value_or(value);
    if (std::abs(shorter - value) <= 2 * slack) return shorter;
  }
  return value;
}

absl::StatusOr<Value> DecodeCategory(const Decoder::Inverse& inverse, Number code) {
  const Vocabulary& vocabulary = *inverse.column.vocabulary;
  if (std::isnan(code.real)) return ValueOf(code);
  const int64_t last = vocabulary.size() - 1 + inverse.first_code;
  if (!code.is_integer || code.integer < 0 || code.integer > last) {
    return Invalid(FormatNumber(code.real), " is not one of its codes, 0 to ", last);
  }
  const int64_t index = code.integer - inverse.first_code;
  Value value;
  if (index < 0 || vocabulary.type() == Vocabulary::Type::kText) {
    value.set_string_value(index < 0 ? "#na#" : vocabulary.texts()[index]);
  } else if (vocabulary.type() == Vocabulary::Type::kBool) {
    value.set_bool_value(vocabulary.numbers()[index].integer != 0);
  } else {
    value = ValueOf(vocabulary.numbers()[index]);
  }
  return value;
}

}  // namespace

absl::StatusOr<Decoder> Decoder::Create(const v1::Preprocessing& state, const Schema& schema,
                                        bool with_label) {
  SchemaSpec inputs;
  const auto add_input = [&](const std::string& name) {
    inputs.columns.push_back({.name = name});
    return static_cast<uint32_t>(inputs.columns.size() - 1);
  };
  std::vector<Inverse> inverses;
  for (const Column& column : schema.columns()) inverses.push_back({column});
  std::vector<bool> found(inverses.size());
  for (const Feature& feature : state.features()) {
    const std::optional<uint32_t> column = schema.Find(feature.column());
    if (!column) continue;
    Inverse& inverse = inverses[*column];
    if (feature.steps_size() == 1 && feature.steps(0).has_flag_missing()) {
      inverse.flag = add_input(feature.name());
    } else if (!found[*column] && FindInverse(feature, inverse)) {
      found[*column] = true;
      inverse.input = add_input(feature.name());
    }
  }
  for (size_t i = 0; i < inverses.size(); ++i) {
    if (found[i]) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("column ", Quote(inverses[i].column.name),
                     " cannot be decoded: only fill, categorify and normalize can be undone"));
  }
  if (with_label) {
    ASSIGN_OR_RETURN(Column label, LabelColumn(state.label()));
    inverses.push_back({.column = std::move(label), .input = add_input(state.label().name())});
  }
  ASSIGN_OR_RETURN(Schema checked, Schema::Create(std::move(inputs)));
  return Decoder(std::move(checked), std::move(inverses));
}

absl::StatusOr<Value> Decoder::Decode(const Inverse& inverse, const Rows& rows, int64_t row,
                                      int64_t rows_before) const {
  const auto read = [&](uint32_t input) {
    const Place place = rows.place(input);
    return ReadNumber(rows.sources[place.source], row, place.position);
  };
  const Number feature = read(inverse.input);
  if (inverse.column.vocabulary != nullptr) {
    absl::StatusOr<Value> category = DecodeCategory(inverse, feature);
    RETURN_IF_ERROR(
        AtCell(category.status(), rows_before + row, inputs_.columns()[inverse.input].name));
    return category;
  }
  if (inverse.flag && read(*inverse.flag).real == 2) return ValueOf(Number{});
  return ValueOf(inverse.normalized ? FromReal(Denormalize(inverse, feature.real)) : feature);
}

}  // namespace understory
