#include "server/http/predictions.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/files/data_text.h"
#include "models/batch/bytes.h"
#include "server/http/json.h"

namespace understory::http {
namespace {

using Output = Signature::Output;

class RowWriter {
 public:
  RowWriter(const v1::ResultBatch& batch, const v1::ExplainResponse* explained,
            const ServedModel& served)
      : batch_(batch),
        explained_(explained),
        model_(served.description()),
        outputs_(model_.outputs()) {
    if (explained == nullptr || !batch.reasons().empty()) return;
    const std::string grouping =
        explained->options().grouping().empty() ? "columns" : explained->options().grouping();
    const auto& names =
        std::ranges::find(model_.groupings(), grouping, &v1::GroupingInfo::name)->names();
    const auto add = [&](int i) {
      keys_.push_back(JsonString(names.empty() ? model_.columns(i).name() : names[i]) + ":");
    };
    std::ranges::for_each(View<uint32_t>(batch.columns()), add);
    for (int i = 0; !explained->options().sparse() &&
                    i < (names.empty() ? model_.columns_size() : names.size());
         ++i) {
      add(i);
    }
  }

  void AppendValue(int64_t row, Output output, std::string& out) const {
    if (output == Output::kScore) return AppendJsonNumber(View<double>(batch_.scores())[row], out);
    if (output != Output::kClass) {
      return AppendOutputs(
          Of(output == Output::kMargin ? batch_.margins() : batch_.predictions(), row), 1, out);
    }
    out += ClassOf(row);
  }

  void AppendCsv(int64_t row, Output output, std::string& out) const {
    if (output == Output::kClass) {
      out += CsvCell(model_.classes(View<uint32_t>(batch_.classes())[row]));
      return;
    }
    std::string json;
    AppendValue(row, output, json);
    out += absl::StripSuffix(absl::StripPrefix(json, "["), "]");
  }

  void AppendExplanation(int64_t row, std::string& out) const {
    AppendValue(row, Output::kPrediction, out += R"({"prediction":)");
    AppendValue(row, Output::kMargin, out += R"(,"margin":)");
    if (!batch_.classes().empty()) absl::StrAppend(&out, R"(,"class":)", ClassOf(row));
    if (!batch_.scores().empty()) AppendValue(row, Output::kScore, out += R"(,"score":)");
    const v1::Unit unit = std::max(explained_->options().unit(), v1::UNIT_MARGIN);
    absl::StrAppend(&out, R"(,"unit":")",
                    absl::AsciiStrToLower(absl::StripPrefix(v1::Unit_Name(unit), "UNIT_")),
                    R"(","rescaled":)", explained_->rescaled() ? "true" : "false");
    AppendOutputs(Of(batch_.baselines(), row), 1, out += R"(,"baseline":)");
    if (!batch_.reasons().empty()) {
      absl::StrAppend(&out, ",", absl::StripPrefix(WriteMessage(batch_.reasons(row)), "{"));
      return;
    }
    const size_t width = keys_.size();
    const std::span<const float> values =
        View<float>(batch_.contributions()).subspan(row * outputs_ * width, outputs_ * width);
    out += R"(,"contributions":{)";
    for (size_t i = 0; i < width; ++i) {
      absl::StrAppend(&out, i > 0 ? "," : "", keys_[i]);
      AppendOutputs(values.subspan(i), width, out);
    }
    out += "}}";
  }

 private:
  std::span<const double> Of(const std::string& buffer, int64_t row) const {
    return View<double>(buffer).subspan(row * outputs_, outputs_);
  }

  // A number if the model has one output, and otherwise a list.
  template <typename T>
  void AppendOutputs(std::span<const T> values, size_t stride, std::string& out) const {
    outputs_ == 1 ? AppendJsonNumber(values[0], out) : AppendJsonList(values, stride, out);
  }

  // With the type that the labels had in training.
  std::string ClassOf(int64_t row) const {
    const std::string& name = model_.classes(View<uint32_t>(batch_.classes())[row]);
    std::string json;
    switch (model_.class_type()) {
      case v1::VALUE_TYPE_BOOLEAN:
        return ParseBool(name).value_or(false) ? "true" : "false";
      case v1::VALUE_TYPE_INTEGER:
        if (const std::optional<int64_t> whole = ParseInteger(name)) return absl::StrCat(*whole);
        [[fallthrough]];
      case v1::VALUE_TYPE_REAL:
        AppendJsonNumber(ParseDouble(name).value_or(NAN), json);
        return json;
      default:
        return JsonString(name);
    }
  }

  const v1::ResultBatch& batch_;
  const v1::ExplainResponse* const explained_;  // Null for predictions alone.
  const v1::Model& model_;
  const size_t outputs_;
  std::vector<std::string> keys_;  // For each contribution, as JSON with its colon.
};

template <typename Answer>
Reply WriteRows(const Answer& answer, const v1::ExplainResponse* explained,
                const ServedModel& model, const PredictionsWanted& wanted) {
  using enum PredictionsWanted::Format;
  const RowWriter writer(answer.batch(), explained, model);
  const bool is_json = wanted.format == kJson;
  Reply reply{.body = is_json ? R"({"predictions":[)" : "",
              .type = is_json                 ? "application/json"
                      : wanted.format == kCsv ? "text/csv; charset=utf-8"
                                              : "application/jsonlines"};
  std::string& out = reply.body;
  const auto append_all = [&](bool explains) {
    for (uint64_t row = 0; row < answer.rows().count(); ++row) {
      if (is_json && row > 0) out += ',';
      explains                ? writer.AppendExplanation(row, out)
      : wanted.format == kCsv ? writer.AppendCsv(row, wanted.output, out)
                              : writer.AppendValue(row, wanted.output, out);
      if (!is_json) out += '\n';
    }
  };
  append_all(explained != nullptr && !wanted.lists_explanations);
  if (!is_json) return reply;
  if (wanted.lists_explanations) {
    out += R"(],"explanations":[)";
    append_all(true);
  }
  if (!answer.problems().empty()) {
    const auto append = [](std::string* text, const v1::RowProblem& problem) {
      *text += WriteMessage(problem, Dialect::kPlain);
    };
    absl::StrAppend(&out, R"(],"problems":[)", absl::StrJoin(answer.problems(), ",", append));
  }
  out += ']';
  if (answer.unlisted_flags() > 0) {
    absl::StrAppend(&out, R"(,"unlisted_flags":)", answer.unlisted_flags());
  }
  out += "}\n";
  return reply;
}

}  // namespace

Reply WritePredictions(const google::protobuf::Message& reply, const ServedModel& model,
                       const PredictionsWanted& wanted) {
  if (const auto* explained = dynamic_cast<const v1::ExplainResponse*>(&reply)) {
    return WriteRows(*explained, explained, model, wanted);
  }
  return WriteRows(static_cast<const v1::PredictResponse&>(reply), nullptr, model, wanted);
}

}  // namespace understory::http
