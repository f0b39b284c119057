// Implements `understory summarize`, which prints the mean contributions over all the rows.
#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "client/cli/chart.h"
#include "client/cli/curve_text.h"
#include "client/cli/input.h"
#include "client/cli/printer.h"
#include "client/cli/quality_text.h"
#include "client/cli/resumable_stream.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "client/files/data_text.h"
#include "models/base/status.h"

namespace understory::cli {
namespace {

using Summary = v1::SummarizeResponse;

std::vector<std::pair<const char*, double>> ErrorsOf(const Summary& summary) {
  std::vector<std::pair<const char*, double>> errors;
  if (summary.has_rmse()) errors.emplace_back("rmse", summary.rmse());
  if (summary.has_log_loss()) errors.emplace_back("log_loss", summary.log_loss());
  if (summary.has_accuracy()) errors.emplace_back("accuracy", summary.accuracy());
  if (summary.quality().has_auc()) errors.emplace_back("auc", summary.quality().auc());
  return errors;
}

std::string AsJson(const Summary& summary) {
  std::string out = absl::StrCat("{\"rows\":", summary.rows(), ",\"rejected\":", summary.rejected(),
                                 ",\"weight\":", FormatNumber(summary.weight()));
  out += summary.has_options()
             ? absl::StrCat(",\"unit\":\"", NameOf(summary.options().unit()), "\"")
             : ",\"group\":" + JsonString(summary.group());
  if (summary.rescaled()) out += ",\"rescaled\":true";
  const auto list = [&](const auto& values) {
    AppendJsonList<double>({values.data(), values.data() + values.size()}, 1, out);
  };
  out += ",\"baseline\":";
  list(summary.baseline());
  for (const bool absolute : {false, true}) {
    out += absolute ? "},\"mean_absolute\":{" : ",\"mean\":{";
    for (const Summary::Importance& importance : summary.importances()) {
      absl::StrAppend(&out, out.back() == '{' ? "" : ",", JsonString(importance.name()), ":");
      list(absolute ? importance.mean_absolute() : importance.mean());
    }
  }
  out += "},\"pairs\":[";
  for (const v1::Pair& pair : summary.pairs()) {
    absl::StrAppend(&out, out.back() == '[' ? "" : ",", "{\"output\":", pair.output(),
                    ",\"first\":", JsonString(pair.first()),
                    ",\"second\":", JsonString(pair.second()));
    AppendJsonNumber(pair.value(), out += ",\"mean\":");
    AppendJsonNumber(pair.mean_absolute(), out += ",\"mean_absolute\":");
    out += '}';
  }
  out += ']';
  if (!summary.curves().empty()) AppendCurvesAsJson(summary.curves(), out += ',');
  for (const auto& [name, value] : ErrorsOf(summary)) {
    AppendJsonNumber(value, out += absl::StrCat(",\"", name, "\":"));
  }
  absl::StrAppend(&out, ",\"quality\":{", JsonFields(summary.quality()), "}");
  for (const Summary& group : summary.groups()) {
    absl::StrAppend(&out, &group == &summary.groups(0) ? ",\"groups\":[" : ",", AsJson(group));
  }
  return out + (summary.groups().empty() ? "}" : "]}");
}

Figures FiguresOfGroup(const Summary& group, const v1::Model& model) {
  Figures figures = QualityFigures(group.quality(), model);
  figures.insert(figures.begin(), {"rows", group.rows()});
  return figures;
}

std::string AsCsv(const Summary& summary, const v1::Model& model) {
  std::string out = "kind,output,name,second,mean,mean_absolute\n";
  for (int output = 0; output < summary.baseline_size(); ++output) {
    absl::StrAppend(&out, "baseline,", output, ",,,", FormatNumber(summary.baseline(output)),
                    ",\n");
    for (const Summary::Importance& each : summary.importances()) {
      absl::StrAppend(&out, "contribution,", output, ",", CsvCell(each.name()), ",,",
                      FormatNumber(each.mean(output)), ",",
                      FormatNumber(each.mean_absolute(output)), "\n");
    }
  }
  for (const v1::Pair& pair : summary.pairs()) {
    absl::StrAppend(&out, "pair,", pair.output(), ",", CsvCell(pair.first()), ",",
                    CsvCell(pair.second()), ",", FormatNumber(pair.value()), ",",
                    FormatNumber(pair.mean_absolute()), "\n");
  }
  for (const v1::Curve& curve : summary.curves()) {
    for (const v1::Curve::Step& step : curve.steps()) {
      for (int output = 0; output < step.prediction_size(); ++output) {
        absl::StrAppend(&out, curve.on_grid() ? "grid," : "curve,", output, ",",
                        CsvCell(curve.column()), ",", CsvCell(StepName(curve, step, true)), ",",
                        FormatNumber(step.prediction(output)), ",\n");
      }
    }
  }
  for (const auto& [name, value] : ErrorsOf(summary)) {
    absl::StrAppend(&out, "metric,,", name, ",,", FormatNumber(value), ",\n");
  }
  for (const Summary& group : summary.groups()) {
    for (const auto& [name, value] : FiguresOfGroup(group, model)) {
      absl::StrAppend(&out, "group,,", CsvCell(name), ",", CsvCell(group.group()), ",",
                      FormatNumber(value), ",\n");
    }
  }
  return out;
}

// Returns bars with the largest first. Those after the first `top` are summed into one.
std::vector<Bar> Ranked(const Summary& summary, int top) {
  std::vector<Bar> bars;
  for (const Summary::Importance& each : summary.importances()) {
    double size = 0;
    for (const double mean : each.mean_absolute()) size += OnAxis(summary.options().unit(), mean);
    bars.push_back({each.name(), "", 0, size, Bar::Kind::kSize});
  }
  std::ranges::stable_sort(bars, std::greater(), &Bar::to);
  if (std::ssize(bars) <= top) return bars;
  Bar others{Count(bars.size() - top, "other"), "", 0, 0, Bar::Kind::kSize};
  for (const Bar& bar : std::span(bars).subspan(top)) others.to += bar.to;
  bars.resize(top);
  bars.push_back(others);
  return bars;
}

std::string AsChart(const Summary& summary, const v1::Model& model, int top) {
  const Terminal terminal = Terminal::OfStandardOutput();
  const bool several = model.outputs() > 1;
  std::string out = terminal.Paint(
      "1",
      terminal.Wrap(
          absl::StrCat("Mean size of each ",
                       summary.options().unit() == v1::UNIT_FACTOR ? "" : "contribution to the ",
                       NameOf(summary.options().unit()), ", over ", Count(summary.rows(), "row"),
                       several ? ", with all outputs added" : ""),
          0));
  DrawChart(Ranked(summary, top), terminal, out += '\n',
            summary.options().unit() == v1::UNIT_FACTOR);
  if (summary.rescaled()) out += "\n" + terminal.Wrap(RescaledNote(summary.options().unit()), 2);
  std::vector<Bar> pairs;
  for (const v1::Pair& pair : summary.pairs()) {
    pairs.push_back(
        {absl::StrCat(several ? OutputName(model, pair.output()) + ": " : "", pair.first()),
         "× " + pair.second(), 0, 2 * pair.mean_absolute(), Bar::Kind::kSize});
  }
  std::ranges::stable_sort(pairs, std::greater(), &Bar::to);
  if (!pairs.empty()) {
    out += "\n" +
           terminal.Paint("1", terminal.Wrap("Mean size of what the strongest pairs add", 0)) +
           "\n";
    DrawChart(std::span(pairs).first(std::min<size_t>(pairs.size(), top)), terminal, out);
  }
  for (const v1::Curve& curve : summary.curves()) DrawCurve(curve, model, terminal, out += '\n');
  if (!ErrorsOf(summary).empty()) out += '\n';
  for (const auto& [name, value] : ErrorsOf(summary)) {
    absl::StrAppendFormat(&out, "  %-9s %.6g\n", name, value);
  }
  std::vector<std::pair<std::string, Figures>> groups;
  for (const Summary& group : summary.groups()) {
    groups.emplace_back(GroupName(group.group()), FiguresOfGroup(group, model));
  }
  DrawFigures(groups, terminal, out);
  return out;
}

bool Fits(const Summary& summary, const v1::Model& model) {
  const int outputs = model.outputs();
  return summary.baseline_size() == outputs && CurvesFit(summary.curves(), model) &&
         std::ranges::all_of(
             summary.pairs(),
             [&](const v1::Pair& pair) { return pair.output() < model.outputs(); }) &&
         std::ranges::all_of(summary.importances(), [&](const Summary::Importance& each) {
           return each.mean_size() == outputs && each.mean_absolute_size() == outputs;
         });
}

// During a rollout, the version that answers need not be the one that was described.
absl::StatusOr<v1::Model> DescribeAnswering(const Client& client, v1::Model model,
                                            const v1::ModelVersion& answering) {
  if (model.id().version() == answering.version()) return model;
  *model.mutable_id() = answering;
  for (Retries retries;;) {
    const absl::StatusOr<v1::GetModelResponse> reply = client.GetModel(PinnedName(model));
    if (reply.ok()) return reply->model();
    if (!retries.WaitAfter(reply.status())) return reply.status();
  }
}

}  // namespace

absl::Status Summarize(const Command& command, const Client& client, const v1::Model& model) {
  v1::SummarizeRequest first;
  ASSIGN_OR_RETURN(*first.mutable_options(), ExplainOptionsOf(command, model));
  if (command.explain.interactions != 0) *first.mutable_pairs() = PairOptionsOf(command.explain, 0);
  RETURN_IF_ERROR(
      ReadVaryFlags(command.vary, model, *first.mutable_vary(), *first.mutable_limits()));
  Input input(Input::SourceOf(command), model);
  bool is_first = true;
  const absl::StatusOr<Summary> summary =
      client.Summarize([&](v1::SummarizeRequest& request) -> absl::StatusOr<bool> {
        if (is_first) request = std::move(first);
        request.set_model(command.server.empty() ? PinnedName(model) : command.model);
        request.set_reproducible(command.reproducible);
        request.set_keep_going(command.files.keep_going);
        ASSIGN_OR_RETURN(const bool more, input.Next(*request.mutable_batch()));
        if (!more) request.clear_batch();
        return std::exchange(is_first, false) || more;
      });
  RETURN_IF_ERROR(input.Locate(summary.status()));
  ASSIGN_OR_RETURN(const v1::Model answering, DescribeAnswering(client, model, summary->model()));
  if (!Fits(*summary, answering)) {
    return absl::DataLossError("the server's reply does not fit its model");
  }
  std::map<std::string, uint64_t> unseen;
  for (const v1::ColumnCounts& counts : summary->counts()) {
    if (counts.unseen() > 0) unseen[counts.column()] = counts.unseen();
  }
  input.NoteUnseen(unseen);
  if (summary->rejected() > 0) {
    Say(absl::StrCat(summary->rejected(), " of ", summary->rows() + summary->rejected(),
                     " rows were rejected and left out; predict --keep-going says why"));
  }
  std::string out = command.format == Format::kJsonl ? AsJson(*summary) + "\n"
                    : command.format == Format::kCsv
                        ? AsCsv(*summary, answering)
                        : AsChart(*summary, answering, command.explain.top.value_or(kUsualTop));
  return Print(out);
}

}  // namespace understory::cli
