#include "client/cli/writer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cli/run.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {

std::span<const v1::RowProblem> Answers::ProblemsOf(int64_t row) const {
  return std::ranges::equal_range(problems, static_cast<uint64_t>(first + row), {},
                                  &v1::RowProblem::row);
}

bool Answers::Rejected(int64_t row) const {
  const std::span own = ProblemsOf(row);
  return !own.empty() && !own[0].error().empty();
}

std::vector<std::string> KeptNames(const Report& report, std::span<const std::string> taken) {
  std::vector<std::string> names = report.kept;
  for (std::string& name : names) {
    if (std::ranges::count(taken, name) == 0) continue;
    std::string other = "input:" + name;
    while (std::ranges::count(report.kept, other) > 0) other.insert(0, "input:");
    Say(absl::StrCat("the answers have a column ", Quote(name), ", so the kept one is ",
                     Quote(other)));
    name = std::move(other);
  }
  return names;
}

absl::StatusOr<std::vector<TextCells>> KeptTexts(const Answers& answers) {
  std::vector<TextCells> texts;
  for (const auto& column : answers.kept) {
    ASSIGN_OR_RETURN(texts.emplace_back(), At(column->AsText(), "a kept column"));
  }
  return texts;
}

const char* NameOf(v1::RowProblem::Kind kind) {
  constexpr const char* kNames[] = {"unknown",      "missing",  "unseen",
                                    "out_of_range", "infinite", "unreadable"};
  return kNames[v1::RowProblem::Kind_IsValid(kind) ? kind : 0];
}

const char* NameOf(v1::Unit unit) {
  constexpr const char* kNames[] = {"margin",   "margin", "prediction",
                                    "log_loss", "points", "factor"};
  return kNames[v1::Unit_IsValid(unit) ? unit : 0];
}

std::string ProblemsText(std::span<const v1::RowProblem> problems) {
  std::string text;
  for (const v1::RowProblem& problem : problems) {
    absl::StrAppend(&text, text.empty() ? "" : "; ", problem.column(), ": ",
                    problem.error().empty() ? NameOf(problem.kind()) : problem.error());
  }
  return Printable(text);
}

}  // namespace understory::cli
