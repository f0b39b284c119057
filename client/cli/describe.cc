// The text of `understory describe`.

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/printer.h"
#include "client/cli/terminal_text.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

std::string FirstFew(std::vector<std::string> items, size_t most) {
  const size_t total = items.size();
  items.resize(std::min(total, most));
  return absl::StrCat(absl::StrJoin(items, ", "),
                      total > most ? absl::StrCat(" and ", total - most, " more") : "");
}

std::string KindOf(const v1::ColumnInfo& column) {
  if (column.kind() == v1::ColumnInfo::KIND_NUMBER) return "number";
  if (column.kind() == v1::ColumnInfo::KIND_CODE) return "category code";
  if (!column.has_vocabulary()) return "category: any text";
  std::vector<std::string> categories;
  for (const std::string& text : column.vocabulary().texts()) categories.push_back(Quote(text));
  for (const int64_t integer : column.vocabulary().integers()) {
    categories.push_back(absl::StrCat(integer));
  }
  for (const double real : column.vocabulary().reals()) categories.push_back(FormatNumber(real));
  for (const bool flag : column.vocabulary().booleans()) {
    categories.emplace_back(flag ? "true" : "false");
  }
  return "category: " + FirstFew(std::move(categories), 3);
}

std::string RulesOf(const v1::ColumnRules& rules) {
  std::string text;
  const auto add = [&](v1::ColumnRules::Policy policy, std::string_view what) {
    if (policy == v1::ColumnRules::POLICY_FLAG) absl::StrAppend(&text, "; flagged if ", what);
    if (policy == v1::ColumnRules::POLICY_REJECT) absl::StrAppend(&text, "; rejected if ", what);
  };
  add(rules.missing(), "missing");
  add(rules.unseen(), "unseen");
  if (rules.has_min()) add(rules.out_of_range(), "below " + FormatNumber(rules.min()));
  if (rules.has_max()) add(rules.out_of_range(), "above " + FormatNumber(rules.max()));
  return text;
}

std::string Size(double bytes) {
  return bytes < 1e6 ? absl::StrFormat("%.1f kB", bytes / 1e3)
                     : absl::StrFormat("%.1f MB", bytes / 1e6);
}

}  // namespace

std::string DescribeModel(const v1::Model& model, bool embedded) {
  std::string out;
  const auto add = [&](std::string_view label, std::string_view value) {
    absl::StrAppendFormat(&out, "%-10s %s\n", label, Printable(value));
  };
  if (!embedded) add("model", absl::StrCat(model.id().name(), ":", model.id().version()));
  add("library", model.library());
  add("objective", absl::StrCat(model.objective(), " (", model.link(), " link, ",
                                Count(model.outputs(), "output"), ")"));
  if (!model.classes().empty()) {
    add("classes", FirstFew({model.classes().begin(), model.classes().end()}, 20));
  }
  add("trees", absl::StrCat(model.trees(), ", with ", Count(model.splits(), "split"), ", depth ",
                            model.depth()));
  add("resident", absl::StrCat(Size(model.resident_bytes()), " on ", model.device()));
  add("sha256", model.id().sha256());
  for (const std::string& note : model.notes()) add("note", note);
  add("columns", absl::StrCat(model.columns_size(),
                              model.positional() ? ", matched by position" : ", matched by name"));
  int width = 0;
  for (const v1::ColumnInfo& column : model.columns()) {
    width = std::max(width, WidthOf(column.name()));
  }
  for (const v1::ColumnInfo& column : model.columns()) {
    absl::StrAppend(&out, "  ", Fit(column.name(), width), "  ", KindOf(column),
                    RulesOf(column.rules()), "\n");
  }
  return out;
}

}  // namespace understory::cli
