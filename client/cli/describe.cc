// Implements `understory describe` and `understory list`, which print what models there are and
// which columns they take.
#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/printer.h"
#include "client/cli/terminal_text.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

constexpr int kValueColumn = 12;

std::string FirstFew(std::vector<std::string> items, size_t most) {
  const size_t total = items.size();
  items.resize(std::min(total, most));
  return absl::StrCat(absl::StrJoin(items, ", "),
                      total > most ? absl::StrCat(" and ", total - most, " more") : "");
}

std::string KindOf(const v1::ColumnInfo& column) {
  if (column.kind() == v1::ColumnInfo::KIND_NUMBER) return "number";
  if (column.kind() == v1::ColumnInfo::KIND_CODE) return "category code";
  if (column.kind() == v1::ColumnInfo::KIND_DATE) return "date";
  if (!column.has_vocabulary()) {
    if (column.type() == v1::VALUE_TYPE_BOOLEAN) return "category: true or false";
    return column.type() == v1::VALUE_TYPE_INTEGER ? "category: any whole number"
                                                   : "category: any text";
  }
  return "category: " + FirstCategories(column.vocabulary(), 3);
}

std::string RulesOf(const v1::ColumnInfo& column) {
  const v1::ColumnRules& rules = column.rules();
  std::string text;
  const auto add = [&](v1::ColumnRules::Policy policy, std::string_view what) {
    if (policy == v1::ColumnRules::POLICY_FLAG) absl::StrAppend(&text, "; flagged if ", what);
    if (policy == v1::ColumnRules::POLICY_REJECT) absl::StrAppend(&text, "; rejected if ", what);
  };
  add(rules.missing(), "missing");
  add(rules.unseen(), "unseen");
  if (column.kind() == v1::ColumnInfo::KIND_DATE) return text;
  // The ends of float64's range stand for "above zero" and "finite".
  using Limits = std::numeric_limits<double>;
  if (rules.has_min() && rules.min() != Limits::lowest()) {
    add(rules.out_of_range(),
        rules.min() == Limits::min() ? "zero or less" : "below " + FormatNumber(rules.min()));
  }
  if (rules.has_max()) {
    add(rules.out_of_range(),
        rules.max() == Limits::max() ? "infinite" : "above " + FormatNumber(rules.max()));
  }
  return text;
}

std::string StateOf(const v1::ModelStatus& version) {
  return absl::StrCat(
      version.serving() ? "served" : "not served", version.labels().empty() ? "" : ", labelled ",
      absl::StrJoin(version.labels(), ", "), version.error().empty() ? "" : "; ", version.error(),
      version.held_back().empty() ? "" : "; not the default: ", version.held_back());
}

std::string FormatBytes(double bytes) {
  return bytes < 1e6 ? absl::StrFormat("%.1f kB", bytes / 1e3)
                     : absl::StrFormat("%.1f MB", bytes / 1e6);
}

}  // namespace

std::string FirstCategories(const v1::Vocabulary& vocabulary, size_t most) {
  std::vector<std::string> categories;
  for (const std::string& text : vocabulary.texts()) categories.push_back(Quote(text));
  for (const int64_t integer : vocabulary.integers()) categories.push_back(absl::StrCat(integer));
  for (const double real : vocabulary.reals()) categories.push_back(FormatNumber(real));
  for (const bool flag : vocabulary.booleans()) categories.emplace_back(flag ? "true" : "false");
  return FirstFew(std::move(categories), most);
}

std::string ListVersions(const v1::ListModelsResponse& listed, bool as_json) {
  // The errors of a model's whole folder are under version 0.
  const auto name = [](const v1::ModelVersion& id) {
    return id.version() == 0 ? id.name() : absl::StrCat(id.name(), ":", id.version());
  };
  const Terminal terminal = Terminal::OfStandardOutput();
  int width = 0;
  for (const v1::ModelStatus& each : listed.models()) {
    width = std::max(width, WidthOf(name(each.model())));
  }
  std::string out;
  for (const v1::ModelStatus& each : listed.models()) {
    const v1::ModelVersion& id = each.model();
    if (!as_json) {
      out += terminal.Hang(name(id), Printable(StateOf(each)), width + 2);
      continue;
    }
    const auto quote = [](std::string* to, const std::string& text) { *to += JsonString(text); };
    absl::StrAppend(
        &out, R"({"name":)", JsonString(id.name()), R"(,"version":)", id.version(), R"(,"sha256":)",
        JsonString(id.sha256()), R"(,"serving":)", each.serving() ? "true" : "false",
        R"(,"labels":[)", absl::StrJoin(each.labels(), ",", quote), R"(],"error":)",
        JsonString(each.error()), R"(,"held_back":)", JsonString(each.held_back()), "}\n");
  }
  return out;
}

std::string DescribeModel(const v1::GetModelResponse& described, bool embedded) {
  const v1::Model& model = described.model();
  const Terminal terminal = Terminal::OfStandardOutput();
  std::string out;
  const auto add = [&](std::string_view label, std::string_view value) {
    out += terminal.Hang(label, Printable(value), kValueColumn);
  };
  if (!embedded) add("model", absl::StrCat(model.id().name(), ":", model.id().version()));
  for (const v1::ModelStatus& version : described.versions()) {
    if (embedded ||
        (described.versions_size() == 1 && version.error().empty() && version.labels().empty())) {
      continue;
    }
    add("version", absl::StrCat(version.model().version(), ", ", StateOf(version)));
  }
  add("library", model.library());
  add("objective", absl::StrCat(model.objective(), " (", model.link(), " link, ",
                                Count(model.outputs(), "output"), ")"));
  if (!model.classes().empty()) {
    add("classes", FirstFew({model.classes().begin(), model.classes().end()}, 20));
  }
  add("trees", absl::StrCat(model.trees(), ", with ", Count(model.splits(), "split"), ", depth ",
                            model.depth()));
  if (!model.exposure().empty()) add("exposure", model.exposure());
  if (!model.offset().empty()) add("offset", model.offset());
  add("device", model.device());
  add("resident", absl::StrCat(FormatBytes(model.resident_bytes()), " of host memory"));
  add("sha256", model.id().sha256());
  if (const v1::Origin& origin = model.origin(); model.has_origin()) {
    const std::map<std::string, std::string> sorted(origin.libraries().begin(),
                                                    origin.libraries().end());
    add("exported", absl::StrCat(origin.date(), ", with ",
                                 absl::StrJoin(sorted, ", ", absl::PairFormatter(" "))));
  }
  for (int i = 2; i < model.groupings_size(); ++i) add("grouping", model.groupings(i).name());
  for (const std::string& name : model.backgrounds()) {
    add("background", name + (name == model.default_background() ? " (the default)" : ""));
  }
  if (model.has_threshold() && model.threshold() != 0.5) {
    add("threshold", FormatNumber(model.threshold()));
  }
  if (model.has_recourse()) {
    std::vector<std::string> names;
    for (const auto& [name, variation] : model.recourse().vary()) names.push_back(name);
    std::ranges::sort(names);
    add("recourse", names.empty() ? "nothing may vary" : "may vary " + absl::StrJoin(names, ", "));
  }
  for (const std::string& note : model.notes()) add("note", note);
  add("columns", absl::StrCat(model.columns_size(),
                              model.positional() ? ", matched by position" : ", matched by name"));
  int width = 0;
  for (const v1::ColumnInfo& column : model.columns()) {
    width = std::max(width, WidthOf(column.name()));
  }
  for (const v1::ColumnInfo& column : model.columns()) {
    out += terminal.Hang("  " + column.name(), KindOf(column) + RulesOf(column), width + 4);
  }
  return out;
}

}  // namespace understory::cli
