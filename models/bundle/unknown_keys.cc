// Finds what is misspelt in the JSON form of a message.
#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/bundle/versioned_json.h"

namespace understory {
namespace {

namespace pb = google::protobuf;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : a) {
    size_t diagonal = costs[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replacing = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(costs[j], std::min({replacing, costs[j] + 1, costs[j - 1] + 1}));
    }
  }
  return costs.back();
}

// Suggests the name that is closest to `word` or ends in it. If none is close, lists them all.
std::string Suggest(std::string_view word, const std::vector<std::string_view>& names) {
  const std::string typed = absl::AsciiStrToLower(word);
  const auto distance = [&](std::string_view name) -> size_t {
    const std::string known = absl::AsciiStrToLower(name);
    return absl::EndsWith(known, "_" + typed) ? 1 : EditDistance(typed, known);
  };
  if (names.empty()) return "it takes none";
  const std::string_view nearest = *std::ranges::min_element(names, {}, distance);
  return distance(nearest) <= (nearest.size() + 2) / 3
             ? absl::StrCat("did you mean ", Quote(nearest), "?")
             : absl::StrCat("the choices are ", absl::StrJoin(names, ", "));
}

// Sorts the members by key, so that a file always gets the same message.
std::map<std::string_view, const pb::Value*> Sorted(const pb::Struct& object) {
  std::map<std::string_view, const pb::Value*> sorted;
  for (const auto& [key, value] : object.fields()) sorted[key] = &value;
  return sorted;
}

absl::Status CheckObject(const pb::Struct& object, const pb::Descriptor& type,
                         const std::string& path);

absl::Status CheckValue(const pb::Value& value, const pb::FieldDescriptor& field,
                        const std::string& path) {
  if (const pb::Descriptor* type = field.message_type()) {
    const bool is_free_form = type->file()->package() == "google.protobuf";
    return is_free_form ? absl::OkStatus() : CheckObject(value.struct_value(), *type, path);
  }
  const pb::EnumDescriptor* type = field.enum_type();
  if (type == nullptr || !value.has_string_value() ||
      type->FindValueByName(value.string_value()) != nullptr) {
    return absl::OkStatus();
  }
  std::vector<std::string_view> names;
  for (int i = 1; i < type->value_count(); ++i) names.emplace_back(type->value(i)->name());
  return Invalid("unknown value ", Quote(value.string_value()), " of ", path, "; ",
                 Suggest(value.string_value(), names));
}

absl::Status CheckField(const pb::Value& value, const pb::FieldDescriptor& field,
                        const std::string& path) {
  if (field.is_map()) {
    for (const auto& [key, entry] : Sorted(value.struct_value())) {
      RETURN_IF_ERROR(CheckValue(*entry, *field.message_type()->map_value(),
                                 absl::StrCat(path, "[", Quote(key), "]")));
    }
    return absl::OkStatus();
  }
  if (!field.is_repeated()) return CheckValue(value, field, path);
  for (int i = 0; i < value.list_value().values_size(); ++i) {
    RETURN_IF_ERROR(
        CheckValue(value.list_value().values(i), field, absl::StrCat(path, "[", i, "]")));
  }
  return absl::OkStatus();
}

absl::Status CheckObject(const pb::Struct& object, const pb::Descriptor& type,
                         const std::string& path) {
  for (const auto& [key, value] : Sorted(object)) {
    const pb::FieldDescriptor* field = type.FindFieldByName(key);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(key);
    if (field == nullptr) {
      std::vector<std::string_view> names(type.field_count());
      for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
      return Invalid("unknown key ", Quote(key), path.empty() ? "" : " in ", path, "; ",
                     Suggest(key, names));
    }
    RETURN_IF_ERROR(CheckField(*value, *field, absl::StrCat(path, path.empty() ? "" : ".", key)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckKeys(std::string_view json, const pb::Descriptor& type) {
  pb::Struct document;
  if (!pb::util::JsonStringToMessage(json, &document).ok()) return absl::OkStatus();
  return CheckObject(document, type, "");
}

}  // namespace understory
