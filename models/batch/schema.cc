#include "models/batch/schema.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {

absl::StatusOr<Vocabulary> Vocabulary::OfTexts(std::vector<std::string> texts) {
  absl::flat_hash_set<std::string_view> seen;
  for (const std::string& text : texts) {
    if (!IsUtf8(text)) return Invalid("category ", Quote(text), " is not valid UTF-8");
    if (!seen.insert(text).second) return Invalid("category ", Quote(text), " is listed twice");
  }
  Vocabulary vocabulary;
  vocabulary.texts_ = std::move(texts);
  return vocabulary;
}

absl::StatusOr<Vocabulary> Vocabulary::OfNumbers(Type type, std::vector<Number> numbers) {
  Vocabulary vocabulary;
  vocabulary.type_ = type;
  for (const Number& number : numbers) {
    if (std::isnan(number.real)) return Invalid("NaN cannot be a category");
    const int32_t code = vocabulary.codes_.size();
    if (!vocabulary.codes_.emplace(KeyOf(number, type == Type::kReal), code).second) {
      return Invalid("category ", FormatNumber(number.real), " is listed twice");
    }
  }
  vocabulary.numbers_ = std::move(numbers);
  return vocabulary;
}

std::string Vocabulary::NameOf(int32_t code) const {
  if (type_ == Type::kText) return texts_[code];
  const Number& number = numbers_[code];
  if (type_ == Type::kBool) return number.integer != 0 ? "true" : "false";
  return ExactText(number);
}

int32_t Vocabulary::CodeOf(Number number) const {
  if (type_ != Type::kReal && !number.is_integer) return size();
  const auto found = codes_.find(KeyOf(number, type_ == Type::kReal));
  return found == codes_.end() ? size() : found->second;
}

absl::StatusOr<Schema> Schema::Create(SchemaSpec spec) {
  if (spec.columns.empty()) return Invalid("the model has no columns");
  Schema schema;
  schema.positions_.reserve(spec.columns.size());
  for (uint32_t i = 0; i < spec.columns.size(); ++i) {
    std::string& name = spec.columns[i].name;
    if (spec.positional) name = absl::StrCat("f", i);
    if (spec.columns[i].takes_text()) schema.text_columns_.push_back(i);
    if (name.empty()) return Invalid("column ", i + 1, " has no name");
    if (!IsUtf8(name)) return Invalid("column name ", Quote(name), " is not valid UTF-8");
    if (!schema.positions_.emplace(name, i).second) {
      return Invalid("two columns are named ", Quote(name));
    }
  }
  schema.spec_ = std::move(spec);
  return schema;
}

std::optional<uint32_t> Schema::Find(std::string_view name) const {
  auto found = positions_.find(name);
  if (found == positions_.end() && spec_.spaces_rewritten) {
    std::string rewritten(name);
    std::ranges::replace(rewritten, ' ', '_');
    found = positions_.find(rewritten);
  }
  return found == positions_.end() ? std::nullopt : std::optional(found->second);
}

std::string ExactText(Number number) {
  if (std::isnan(number.real)) return "";
  return number.is_integer ? absl::StrCat(number.integer) : FormatNumber(number.real);
}

}  // namespace understory
