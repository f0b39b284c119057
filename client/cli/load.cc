// Implements `understory load`, which measures a server's throughput and latency.
#include "client/cpp/load.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/input.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/select.h"

namespace understory::cli {
namespace {

constexpr size_t kMostRequests = 10'000;
constexpr size_t kMostRequestBytes = 64 << 20;

// Serializes requests from the files' first rows, repeating rows if there are too few to fill one.
absl::StatusOr<std::vector<std::string>> MakeRequests(const Command& command,
                                                      const v1::Model& model) {
  Input input(Input::SourceOf(command), model);
  const uint32_t size = command.load.batch;
  std::vector<std::string> requests;
  size_t bytes = 0;
  const auto wants_more = [&] {
    return requests.size() < kMostRequests && bytes < kMostRequestBytes;
  };
  for (v1::Batch batch; wants_more();) {
    ASSIGN_OR_RETURN(const bool more, input.Next(batch));
    if (!more) break;
    ASSIGN_OR_RETURN(const BatchView view, BatchView::Create(batch));
    for (uint32_t first = 0; first < batch.rows() && wants_more(); first += size) {
      std::vector<uint32_t> rows(size);
      for (uint32_t i = 0; i < size; ++i) rows[i] = (first + i) % batch.rows();
      // An ExplainRequest has these fields under the same numbers.
      v1::PredictRequest request;
      request.set_model(command.model);
      *request.mutable_batch() = view.Select(rows);
      bytes += requests.emplace_back(request.SerializeAsString()).size();
    }
  }
  if (requests.empty()) return Invalid("there are no rows to send");
  return requests;
}

std::vector<std::pair<std::string, double>> FiguresOf(const LoadReport& report, int batch) {
  const double succeeded = report.latencies.size();
  double failed = 0;
  for (const auto& [code, count] : report.failures) failed += count;
  const auto refused = report.failures.find(absl::StatusCode::kUnavailable);
  std::vector<std::pair<std::string, double>> figures = {
      {"seconds", report.seconds},
      {"succeeded", succeeded},
      {"failed", failed},
      {"unavailable", refused == report.failures.end() ? 0 : refused->second},
      {"unsent", report.unsent},
      {"calls_per_second", succeeded / report.seconds},
      {"rows_per_second", succeeded * batch / report.seconds}};
  for (const auto& [name, share] :
       {std::pair("p50", 0.5), {"p90", 0.9}, {"p99", 0.99}, {"p999", 0.999}, {"max", 1}}) {
    figures.emplace_back(absl::StrCat(name, "_ms"), 1000 * report.Percentile(share));
  }
  return figures;
}

std::string AsTable(const LoadReport& report, int batch) {
  const double rate = report.latencies.size() / report.seconds;
  std::string out = absl::StrFormat(
      "succeeded   %s in %.1f s\nthroughput  %.0f calls/s, %.0f rows/s\nlatency     ",
      Count(report.latencies.size(), "call"), report.seconds, rate, rate * batch);
  for (const double percent : {50.0, 90.0, 99.0, 99.9}) {
    absl::StrAppendFormat(&out, "p%g %.3g ms, ", percent, 1000 * report.Percentile(percent / 100));
  }
  absl::StrAppendFormat(&out, "max %.3g ms\n", 1000 * report.Percentile(1));
  for (const auto& [code, count] : report.failures) {
    absl::StrAppend(&out, "failed      ", count, " with ", absl::StatusCodeToString(code), "\n");
  }
  return out;
}

}  // namespace

absl::Status Load(const Command& command, const Client& client, const v1::Model& model) {
  const LoadFlags& flags = command.load;
  ASSIGN_OR_RETURN(const std::vector<std::string> requests, MakeRequests(command, model));
  const LoadReport report = GenerateLoad(
      client.connection(), requests,
      {absl::StrCat("/understory.v1.InferenceService/", flags.predict ? "Predict" : "Explain"),
       absl::Seconds(flags.seconds), absl::Seconds(flags.timeout), flags.rate, flags.concurrency});
  if (report.latencies.empty()) return At(report.first_failure, "no call succeeded");
  if (!report.first_failure.ok()) {
    Say(absl::StrCat("the first failure: ", report.first_failure.message()));
  }
  if (report.unsent > 0) {
    Say(absl::StrCat(Count(report.unsent, "call"),
                     " could not be sent, so the rate was lower than asked"));
  }

  std::vector<std::string> names;
  std::vector<std::string> values;
  std::vector<std::string> members;
  for (const auto& [name, value] : FiguresOf(report, flags.batch)) {
    names.push_back(name);
    values.push_back(absl::StrFormat("%.9g", value));
    members.push_back(absl::StrCat(JsonString(name), ":", values.back()));
  }
  std::string out =
      command.format == Format::kTable ? AsTable(report, flags.batch)
      : command.format == Format::kCsv
          ? absl::StrCat(absl::StrJoin(names, ","), "\n", absl::StrJoin(values, ","), "\n")
          : absl::StrCat("{", absl::StrJoin(members, ","), "}\n");
  return Print(out);
}

}  // namespace understory::cli
