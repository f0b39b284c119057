// Prints one JSON object for each row.
#include <algorithm>
#include <map>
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

void AppendReasons(const v1::Reasons& reasons, std::string& out) {
  absl::StrAppend(&out, ",\"outcome\":", JsonString(reasons.outcome()), ",\"reasons\":[");
  for (const v1::Reason& reason : reasons.reasons()) {
    absl::StrAppend(&out, "{\"name\":", JsonString(reason.name()), ",\"values\":{");
    const auto& fields = reason.values().fields();
    for (const auto& [column, value] :
         std::map<std::string, google::protobuf::Value>(fields.begin(), fields.end())) {
      AppendJsonValue(value, out += JsonString(column) + ":");
      out += ',';
    }
    EndJson('}', out);
    AppendJsonNumber(static_cast<float>(reason.contribution()), out += ",\"contribution\":");
    if (!reason.code().empty()) out += ",\"code\":" + JsonString(reason.code());
    if (!reason.text().empty()) out += ",\"text\":" + JsonString(reason.text());
    out += "},";
  }
  EndJson(']', out);
  out += ",\"withheld\":[";
  for (const std::string& name : reasons.withheld()) out += JsonString(name) + ",";
  EndJson(']', out);
}

class JsonLinesPrinter final : public Printer {
 public:
  explicit JsonLinesPrinter(const Report& report) : report_(report) {
    for (const std::string& name : report.names) names_.push_back(JsonString(name));
    for (const std::string& name : report.model.classes()) {
      classes_.push_back(",\"predicted_class\":" + JsonString(name));
    }
  }

  void Print(const Answer& answer, std::string& out) const override {
    out += '{';
    if (report_.numbered) absl::StrAppend(&out, "\"row\":", answer.row + 1, ",");
    if (answer.rejected()) {
      return absl::StrAppend(&out, "\"error\":", JsonString(ProblemsText(answer.problems)), "}\n");
    }
    AppendJsonList(answer.margin, 1, out += "\"margin\":");
    AppendJsonList(answer.prediction, 1, out += ",\"prediction\":");
    if (answer.predicted_class >= 0) out += classes_[answer.predicted_class];
    for (const double score : answer.score) AppendJsonNumber(score, out += ",\"score\":");
    if (report_.explains) AppendExplanation(answer, out);
    for (const v1::RowProblem* flag : answer.problems) {
      absl::StrAppend(&out, flag == answer.problems[0] ? ",\"problems\":{" : ",",
                      JsonString(flag->column()), ":\"", NameOf(flag->kind()), "\"");
    }
    out += answer.problems.empty() ? "}\n" : "}}\n";
  }

 private:
  void AppendExplanation(const Answer& answer, std::string& out) const {
    if (report_.unit != v1::UNIT_MARGIN) {
      absl::StrAppend(&out, ",\"unit\":\"", NameOf(report_.unit), "\"");
    }
    if (report_.rescaled) out += ",\"rescaled\":true";
    AppendJsonList(answer.baseline, 1, out += ",\"baseline\":");
    if (answer.reasons != nullptr) return AppendReasons(*answer.reasons, out);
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

  const Report& report_;
  std::vector<std::string> names_;
  std::vector<std::string> classes_;
};

}  // namespace

std::unique_ptr<Printer> MakeJsonLinesPrinter(const Report& report) {
  return std::make_unique<JsonLinesPrinter>(report);
}

}  // namespace understory::cli
