// Prints one JSON object for each row.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/printer.h"
#include "client/files/data_text.h"

namespace understory::cli {
namespace {

// Closes a list or an object, each of whose members was followed by a comma.
void EndJson(char bracket, std::string& out) {
  if (out.back() == ',') out.pop_back();
  out += bracket;
}

void AppendReasons(const ReasonsView& reasons, int64_t row, std::string& out) {
  absl::StrAppend(&out, ",\"outcome\":", JsonString(reasons.Outcome(row)), ",\"reasons\":[");
  for (const ReasonsView::Reason& reason : reasons.Of(row)) {
    const v1::ReasonTable::Heading& heading = *reason.heading;
    absl::StrAppend(&out, "{\"name\":", JsonString(heading.name()), ",\"values\":{");
    for (int i = 0; i < heading.columns_size(); ++i) {
      reasons.Cell(reason, i).AppendAsJson(out += JsonString(heading.columns(i)) + ":");
      out += ',';
    }
    EndJson('}', out);
    AppendJsonNumber(static_cast<float>(reason.contribution), out += ",\"contribution\":");
    if (!heading.code().empty()) out += ",\"code\":" + JsonString(heading.code());
    if (!heading.text().empty()) out += ",\"text\":" + JsonString(heading.text());
    out += "},";
  }
  EndJson(']', out);
  out += ",\"withheld\":[";
  for (const std::string_view name : reasons.Withheld(row)) out += JsonString(name) + ",";
  EndJson(']', out);
}

// The keys that a row may have.
std::vector<std::string> KeysOf(const Report& report) {
  std::vector<std::string> keys = {"margin", "prediction"};
  const auto add = [&](bool has, std::initializer_list<const char*> more) {
    if (has) keys.insert(keys.end(), more.begin(), more.end());
  };
  add(report.numbered, {"row"});
  add(report.has_problems, {"error", "problems"});
  add(!report.model.classes().empty(), {"predicted_class"});
  add(report.model.has_points(), {"score"});
  add(report.unit != v1::UNIT_MARGIN, {"unit"});
  add(report.explains, {"rescaled", "baseline", "contributions", "pairs", "interactions"});
  add(report.reasons > 0, {"outcome", "reasons", "withheld"});
  add(report.recorded.has_value(), {"model_name", "model_version", "model_sha256"});
  return keys;
}

class JsonLinesPrinter final : public Printer {
 public:
  JsonLinesPrinter(const Report& report, Append append) : Printer(report, std::move(append)) {
    for (const std::string& name : KeptNames(report, KeysOf(report))) {
      kept_.push_back(JsonString(name) + ":");
    }
    if (const std::optional<v1::ModelVersion>& id = report.recorded) {
      end_ = absl::StrCat(",\"model_name\":", JsonString(id->name()),
                          ",\"model_version\":", id->version(),
                          ",\"model_sha256\":", JsonString(id->sha256()), end_);
    }
    for (const std::string& name : report.names) names_.push_back(JsonString(name));
    for (const std::string& name : report.model.classes()) {
      classes_.push_back(",\"predicted_class\":" + JsonString(name));
    }
  }

  void Print(const Answer& answer, std::string& out) const override {
    out += '{';
    for (size_t i = 0; i < kept_.size(); ++i) {
      answer.kept[i].AppendAsJson(out += kept_[i]);
      out += ',';
    }
    if (report_.numbered) absl::StrAppend(&out, "\"row\":", answer.row + 1, ",");
    if (answer.rejected) {
      return absl::StrAppend(&out, "\"error\":", JsonString(ProblemsText(answer.problems)), end_);
    }
    AppendJsonList(answer.margin, 1, out += "\"margin\":");
    AppendJsonList(answer.prediction, 1, out += ",\"prediction\":");
    if (answer.predicted_class >= 0) out += classes_[answer.predicted_class];
    for (const double score : answer.score) AppendJsonNumber(score, out += ",\"score\":");
    if (report_.explains) AppendExplanation(answer, out);
    for (const v1::RowProblem& flag : answer.problems) {
      absl::StrAppend(&out, &flag == answer.problems.data() ? ",\"problems\":{" : ",",
                      JsonString(flag.column()), ":\"", NameOf(flag.kind()), "\"");
    }
    absl::StrAppend(&out, answer.problems.empty() ? "" : "}", end_);
  }

 private:
  void AppendExplanation(const Answer& answer, std::string& out) const {
    if (report_.unit != v1::UNIT_MARGIN) {
      absl::StrAppend(&out, ",\"unit\":\"", NameOf(report_.unit), "\"");
    }
    if (report_.rescaled) out += ",\"rescaled\":true";
    AppendJsonList(answer.baseline, 1, out += ",\"baseline\":");
    if (answer.reasons != nullptr) return AppendReasons(*answer.reasons, answer.place, out);
    out += ",\"contributions\":{";
    for (size_t i = 0; i < names_.size(); ++i) {
      AppendJsonList(answer.contributions.subspan(i), names_.size(), (out += names_[i]) += ':');
      out += ',';
    }
    EndJson('}', out);
    if (report_.pair_outputs.empty()) return;
    report_.top_pairs > 0 ? AppendPairs(answer, out) : AppendMatrices(answer, out);
  }

  void AppendPairs(const Answer& answer, std::string& out) const {
    out += ",\"pairs\":[";
    for (const Answer::Pair& pair : answer.pairs) {
      absl::StrAppend(&out, "{\"output\":", pair.output, ",\"first\":", names_[pair.first],
                      ",\"second\":", names_[pair.second], ",\"value\":");
      AppendJsonNumber(pair.value, out);
      out += "},";
    }
    EndJson(']', out);
  }

  void AppendMatrices(const Answer& answer, std::string& out) const {
    out += ",\"interactions\":[";
    std::span<const float> left = answer.interactions;
    for (uint32_t output = 0; output < report_.model.outputs(); ++output) {
      if (!std::ranges::binary_search(report_.pair_outputs, output)) {
        out += "null,";
        continue;
      }
      out += '[';
      for (size_t i = 0; i < names_.size(); ++i, left = left.subspan(names_.size())) {
        AppendJsonList(left.first(names_.size()), 1, out);
        out += ',';
      }
      EndJson(']', out);
      out += ',';
    }
    EndJson(']', out);
  }

  std::vector<std::string> kept_;
  std::string end_ = "}\n";
  std::vector<std::string> names_;
  std::vector<std::string> classes_;
};

}  // namespace

std::unique_ptr<Writer> MakeJsonLinesPrinter(const Report& report, Writer::Append append) {
  return std::make_unique<JsonLinesPrinter>(report, std::move(append));
}

}  // namespace understory::cli
