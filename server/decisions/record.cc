#include "server/decisions/record.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "models/base/text.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

constexpr size_t kRecordBytes = 1 << 20;
// A wider model's rows are mostly sparse, so only the columns that it uses are recorded.
constexpr uint32_t kMostUnusedColumns = 1000;

void AppendTextOrNull(std::string_view text, std::string& out) {
  if (text.empty()) return void(out += "null");
  AppendJsonString(text, out);
}

// JSON has no infinity or NaN. The first becomes the largest number, and the second zero.
template <typename T>
void AppendFinite(T value, std::string& out) {
  constexpr T kMost = std::numeric_limits<T>::max();
  AppendNumber(std::isnan(value) ? 0 : std::clamp(value, -kMost, kMost), out);
}

template <typename Items, typename Append>
void AppendEach(const Items& items, std::string& out, const Append& append) {
  out += '[';
  for (const auto& item : items) {
    append(item);
    out += ',';
  }
  if (out.back() == ',') out.pop_back();
  out += ']';
}

template <typename T>
void AppendNumbers(std::span<const T> values, std::string& out) {
  AppendEach(values, out, [&](T value) { AppendFinite(value, out); });
}

void AppendHeading(const RecordHeading& heading, std::string& out) {
  absl::StrAppend(&out, R"({"format_version":1,"kind":")", heading.kind, R"(","time":")",
                  absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone()), "\"");
  const v1::ModelVersion& model =
      heading.model != nullptr ? *heading.model : v1::ModelVersion::default_instance();
  for (const auto& [key, text] : {std::pair(R"(,"request_id":)", heading.request_id),
                                  {R"(,"token_name":)", heading.token_name},
                                  {R"(,"certificate":)", heading.certificate},
                                  {R"(,"peer":)", heading.peer},
                                  {R"(,"method":)", heading.method},
                                  {R"(,"asked_for":)", heading.asked_for},
                                  {R"(,"model":)", model.name()},
                                  {R"(,"model_sha256":)", model.sha256()},
                                  {R"(,"options":)", heading.options},
                                  {R"(,"detail":)", heading.detail}}) {
    AppendTextOrNull(text, out += key);
  }
  absl::StrAppend(&out, R"(,"version":)",
                  model.sha256().empty() ? "null" : absl::StrCat(model.version()));
}

std::vector<uint32_t> RecordedColumns(const Scorer& scorer) {
  std::vector<uint32_t> columns(
      scorer.schema().size() > kMostUnusedColumns ? 0 : scorer.schema().size());
  std::iota(columns.begin(), columns.end(), 0);
  if (!columns.empty()) return columns;
  for (const Step& step : scorer.model().plan().scoring.steps) {
    if (step.reads_column()) columns.push_back(step.input);
  }
  return columns;
}

class RowWriter {
 public:
  RowWriter(const Scorer& scorer, const ScoredRows& scored)
      : scorer_(scorer), scored_(scored), query_(scored.query), columns_(RecordedColumns(scorer)) {}

  void AppendNames(std::string& out) const {
    AppendEach(columns_, out += R"(,"columns":)", [&](uint32_t column) {
      AppendJsonString(scorer_.schema().columns()[column].name, out);
    });
    out += R"(,"contributors":[)";
    for (int64_t place = 0; has_contributions() && place < scored_.shape.contributors; ++place) {
      AppendJsonString(query_.explain->ContributorAt(place).name, place > 0 ? out += ',' : out);
    }
    out += ']';
  }

  void AppendRow(int64_t row, std::string& out) const {
    const int64_t at = scored_.first + row;
    const Extras& extras = query_.rows.extras;
    AppendTextOrNull(extras.ids ? CellText(*extras.ids, at, 0) : "", out += R"({"id":)");
    AppendEach(columns_, out += R"(,"cells":)",
               [&](uint32_t column) { AppendCell(at, column, out); });
    std::vector<double> base_margins;
    for (uint32_t i = 0; extras.base_margins && i < extras.base_margins->width; ++i) {
      base_margins.push_back(ReadNumber(*extras.base_margins, at, i).real);
    }
    AppendNumbers<double>(base_margins, out += R"(,"base_margin":)");
    AppendTextOrNull(LabelOf(at), out += R"(,"label":)");
    if (!scored_.Rejected(row)) return AppendAnswer(row, out += R"(,"error":null)");
    const RowProblem& problem =
        *std::ranges::lower_bound(scored_.rejections, query_.first_row + at, {}, &RowProblem::row);
    AppendJsonString(absl::StrCat(problem.column, ": ", problem.error), out += R"(,"error":)");
    out += R"(,"margin":[],"prediction":[],"predicted_class":null,"score":null,"baseline":[],)"
           R"("contributions":[],"outcome":null,"reasons":[]})";
  }

 private:
  bool has_contributions() const { return query_.explain != nullptr && !query_.explain->reasons; }

  // As text that binding would read as the same cell.
  void AppendCell(int64_t row, uint32_t index, std::string& out) const {
    const Column& column = scorer_.schema().columns()[index];
    if (query_.records != nullptr) {
      const google::protobuf::Value value = CellAsSent(query_, row, index);
      if (value.has_string_value()) return AppendJsonString(value.string_value(), out);
      const bool is_bool = value.has_bool_value();
      const double number = value.has_number_value() ? value.number_value() : kMissing;
      return AppendNumberCell(column, FromReal(is_bool ? value.bool_value() : number), is_bool,
                              out);
    }
    const auto [source, position] = query_.rows.place_as_sent(index);
    const Cells& cells = query_.rows.sources[source];
    if (cells.layout == Layout::kText) {
      const Bytes text = ReadText(cells, row);
      return text.data == nullptr ? void(out += "null")
                                  : AppendJsonString({text.data, text.size}, out);
    }
    const Number number = ReadNumber(cells, row, position);
    if (!cells.codes || column.vocabulary == nullptr) {
      return AppendNumberCell(column, number, cells.type == DataType::kBool, out);
    }
    if (!(number.real >= 0)) return void(out += "null");
    const bool is_known = number.is_integer && number.integer < column.vocabulary->size();
    AppendJsonString(is_known ? column.vocabulary->NameOf(number.integer)
                              : absl::StrCat("(code ", ExactText(number), ")"),
                     out);
  }

  static void AppendNumberCell(const Column& column, Number number, bool is_bool,
                               std::string& out) {
    if (std::isnan(number.real)) return void(out += "null");
    // As text, a date's seconds are taken only if they are many.
    if (const double size = std::abs(number.real);
        column.kind == Column::Kind::kDate &&
        (size < 1e8 || (size < 3e10 && size == std::round(size)))) {
      out += absl::FormatTime("\"%E4Y-%m-%dT%H:%M:%E*SZ\"",
                              absl::UnixEpoch() + absl::Seconds(number.real), absl::UTCTimeZone());
      return;
    }
    const bool is_word = is_bool && column.kind != Column::Kind::kHashed;
    absl::StrAppend(&out, "\"", is_word ? (number.real != 0 ? "true" : "false") : ExactText(number),
                    "\"");
  }

  std::string LabelOf(int64_t row) const {
    const Extras& extras = query_.rows.extras;
    if (!extras.targets || extras.labels->width > 1) return "";
    if (extras.labels->layout == Layout::kText || scorer_.classes().empty()) {
      return CellText(*extras.labels, row, 0);
    }
    // A class may have come as its position.
    for (uint32_t i = 0; i < extras.targets->width; ++i) {
      if (ReadNumber(*extras.targets, row, i).real != 1) continue;
      return scorer_.classes()[extras.targets->width == 1 ? 1 : i];
    }
    return scorer_.classes()[0];
  }

  void AppendAnswer(int64_t row, std::string& out) const {
    AppendNumbers(scored_.Margins(row), out += R"(,"margin":)");
    AppendNumbers(scored_.Predictions(row), out += R"(,"prediction":)");
    out += R"(,"predicted_class":)";
    AppendTextOrNull(scored_.classes.empty() ? "" : scorer_.classes()[scored_.classes[row]], out);
    out += R"(,"score":)";
    scored_.scores.empty() ? void(out += "null") : AppendFinite(scored_.scores[row], out);
    AppendNumbers(scored_.baselines.empty() ? std::span<const double>() : scored_.Baselines(row),
                  out += R"(,"baseline":)");
    const int64_t cells =
        has_contributions() ? scored_.shape.outputs * scored_.shape.contributors : 0;
    AppendNumbers(scored_.results.contributions.span().subspan(row * cells, cells),
                  out += R"(,"contributions":)");
    const RowReasons none;
    const RowReasons& reasons = scored_.reasons.empty() ? none : scored_.reasons[row];
    AppendTextOrNull(reasons.outcome, out += R"(,"outcome":)");
    AppendEach(reasons.reasons, out += R"(,"reasons":)", [&](const RowReasons::Reason& reason) {
      const auto& wording = reason.wording != nullptr
                                ? *reason.wording
                                : v1::ReasonPolicy::Wording::default_instance();
      AppendJsonString(reason.contributor->name, out += R"({"name":)");
      AppendFinite(reason.contribution, out += R"(,"contribution":)");
      AppendTextOrNull(wording.code(), out += R"(,"code":)");
      AppendTextOrNull(wording.text(), out += R"(,"text":)");
      out += '}';
    });
    out += '}';
  }

  const Scorer& scorer_;
  const ScoredRows& scored_;
  const Query& query_;
  const std::vector<uint32_t> columns_;
};

}  // namespace

std::string RecordOfEvent(const RecordHeading& heading) {
  std::string out;
  AppendHeading(heading, out);
  return out += R"(,"first_row":null,"columns":[],"contributors":[],"rows":[])";
}

std::vector<std::string> RecordsOfRows(const RecordHeading& heading, const Scorer& scorer,
                                       const ScoredRows& scored) {
  const RowWriter writer(scorer, scored);
  std::vector<std::string> records;
  for (int64_t row = 0; row < scored.count();) {
    std::string& out = records.emplace_back();
    out.reserve(2048);
    AppendHeading(heading, out);
    absl::StrAppend(&out, R"(,"first_row":)", scored.query.first_row + scored.first + row);
    writer.AppendNames(out);
    out += R"(,"rows":[)";
    // However long its heading is, a record's rows take more.
    for (const size_t end = 2 * out.size() + kRecordBytes;
         row < scored.count() && out.size() < end;) {
      writer.AppendRow(row++, out);
      out += ',';
    }
    out.back() = ']';
    if (out.size() > kRecordBytes) out.shrink_to_fit();
  }
  return records;
}

int64_t RecordBytesPerRow(const ServedModel& model, const Query& query, bool together) {
  constexpr int64_t kKeyBytes = 1000;  // With an error's message.
  constexpr int64_t kNumberBytes = 28;
  constexpr int64_t kEscapedBytes = 6;
  const Scorer& scorer = model.scorer();
  const std::vector<uint32_t> columns = RecordedColumns(scorer);
  int64_t bytes = kKeyBytes + kNumberBytes * (std::ssize(columns) + 4 * scorer.outputs()) +
                  kEscapedBytes * query.rows.extras.longest_id;
  if (const ExplainSettings* settings = query.explain.get()) {
    bytes += settings->reasons ? settings->reasons->count * (kKeyBytes / 4 + model.longest_name())
                               : kNumberBytes / 2 * scorer.outputs() * settings->layout->width;
  }
  // A dictionary lets a small request stand for a great deal of text.
  for (size_t i = 0; i < columns.size() && query.rows.count > 0; ++i) {
    const Cells& cells = query.rows.sources[query.rows.place_as_sent(columns[i]).source];
    int64_t longest = 0, total = 0;
    for (int64_t row = 0; cells.layout == Layout::kText && row < query.rows.count; ++row) {
      longest = std::max<int64_t>(longest, ReadText(cells, row).size);
      total += ReadText(cells, row).size;
    }
    bytes += kEscapedBytes * (together ? total / query.rows.count : longest);
  }
  return bytes;
}

}  // namespace understory
