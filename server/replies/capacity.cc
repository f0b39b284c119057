#include "server/replies/capacity.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "server/scoring/groups.h"

namespace understory {
namespace {

constexpr int64_t kEnvelopeBytes = 1024;   // The model's name and digest, ranges and field headers.
constexpr int64_t kHeaderBytes = 4;        // A field's tag and length.
constexpr int64_t kErrorBytes = 700;       // A quoted value, fully escaped, and its remedy.
constexpr int64_t kReasonFieldBytes = 40;  // A number, or the headers around some text.

int64_t LongestText(const Schema& schema, const Query& query) {
  size_t longest = 0;
  if (query.records != nullptr) {
    for (const google::protobuf::Struct& record : *query.records) {
      for (const auto& [name, value] : record.fields()) {
        if (schema.Find(name)) {
          longest = std::max(longest, value.string_value().size());
        }
      }
    }
    return longest;
  }
  for (const Rows::Run& run : query.rows.runs) {
    const Cells& cells = query.rows.sources[run.place.source];
    for (int64_t row = 0; cells.layout == Layout::kText && row < query.rows.count; ++row) {
      longest = std::max<size_t>(longest, ReadText(cells, row).size);
    }
  }
  return longest;
}

// As messages. A ReasonTable takes no more.
int64_t MostReasonBytes(const ServedModel& model, const Query& query) {
  const Grouping& grouping = *query.explain->grouping;
  size_t cells = 0;
  for (const Contributor& contributor : grouping.contributors()) {
    cells = std::max(cells, contributor.columns.size());
  }
  size_t wording = 0;
  for (const auto& [name, each] : model.description().reasons().wording()) {
    wording = std::max(wording, each.ByteSizeLong());
  }
  const int64_t cell =
      model.longest_name() + LongestText(model.scorer().schema(), query) + kReasonFieldBytes;
  return model.longest_name() + kReasonFieldBytes +
         query.explain->reasons->count *
             (2 * grouping.longest_name + wording + kReasonFieldBytes + cells * cell);
}

int64_t NameBytes(const ExplainSettings& settings) {
  const int64_t width = settings.layout->width;
  return std::min(settings.grouping->all_name_bytes, width * settings.grouping->longest_name) +
         width * 3 * kHeaderBytes;
}

int64_t NamedPairBytes(const ExplainSettings& settings) {
  return 2 * settings.grouping->longest_name + 10 * kHeaderBytes;
}

// A row's bytes, apart from its contributions' values and its pairs.
int64_t FixedBytes(const ServedModel& model, const Query& query) {
  const ExplainSettings* settings = query.explain.get();
  const int64_t outputs = model.scorer().outputs();
  const Extras& extras = query.rows.extras;
  int64_t bytes = outputs * (settings != nullptr ? 24 : 16) + 4 + extras.longest_id +
                  ProblemBytes(model, query);
  if (model.scorer().gives_points()) bytes += 9;
  if (!extras.sequence_starts.empty()) bytes += 16 + outputs * 20;
  if (query.records != nullptr) bytes += 6 * kHeaderBytes + model.longest_name();
  if (settings != nullptr && query.feature_values) bytes += 8 * settings->grouping->valued.size();
  if (settings != nullptr && settings->reasons) return bytes + MostReasonBytes(model, query);
  return bytes + (settings != nullptr && query.records != nullptr ? NameBytes(*settings) : 0);
}

// For one row and one output.
int64_t ContributionBytes(const Query& query) {
  if (query.explain == nullptr || query.explain->reasons) return 0;
  const bool totals = query.groups.totals != GroupOptions::Level::kNone;
  return (totals ? 8 : 4) * query.explain->layout->width;
}

int64_t PairBytes(const Query& query, const ExplainSettings::Pairs& pairs) {
  const int64_t width = query.explain->layout->width;
  if (pairs.top == 0) return 4 * width * width;
  return pairs.top * (query.records != nullptr ? NamedPairBytes(*query.explain) : 12);
}

absl::Status TooLarge(const Query& query) {
  const ExplainSettings* settings = query.explain.get();
  if (settings == nullptr) {
    return absl::OutOfRangeError("one row's answers do not fit in a reply of 4 MiB");
  }
  return absl::OutOfRangeError(
      absl::StrCat("one row's ",
                   settings->reasons ? "reasons"
                   : settings->pairs ? "pairs"
                                     : "contributions",
                   " for ", settings->layout->width, " columns do not fit in a reply of 4 MiB",
                   settings->reasons             ? "; lower their count"
                   : settings->pairs             ? "; ask for the top few pairs, or set sparse"
                   : !settings->options.sparse() ? "; set sparse"
                   : query.records != nullptr    ? "; send the rows as a batch"
                                                 : ""));
}

}  // namespace

int64_t BytesForRows(const ServedModel& model, const Query& query) {
  const int64_t counts = std::min<int64_t>(model.transformer().schema().size(), kMostCounts) *
                         (model.longest_name() + 5 * kHeaderBytes);
  const int64_t available = kMaxReplyBytes - kEnvelopeBytes - counts;
  if (query.explain == nullptr) return available;
  return available - 4 * std::ssize(query.explain->layout->kept) -
         query.explain->options.ByteSizeLong() -
         (query.explain->pairs ? 3 * model.scorer().outputs() : 0);
}

int64_t ProblemBytes(const ServedModel& model, const Query& query) {
  const int64_t problem = model.longest_name() + 6 * kHeaderBytes;
  const auto& columns = model.transformer().schema().columns();
  const int64_t flags = std::ranges::count_if(
      model.transformer().engines().plan->scoring.flagged, [&](uint32_t column) {
        return ListsEveryFlag(query) || columns[column].rules.Uses(Policy::kFlag);
      });
  return std::max(flags * problem, query.keep_going ? problem + kErrorBytes : 0);
}

bool ListsEveryFlag(const Query& query) { return !query.one_reply && WholeGroups(query).empty(); }

absl::StatusOr<ReplyCapacity> CapacityFor(const ServedModel& model, const Query& query) {
  const int64_t outputs = model.scorer().outputs();
  if (query.rows.count == 0) return ReplyCapacity{1};
  const int64_t available = BytesForRows(model, query);
  const int64_t fixed = FixedBytes(model, query);
  int64_t each_output = ContributionBytes(query);
  int64_t all_outputs = each_output * outputs;
  if (query.explain != nullptr && query.explain->pairs) {
    const ExplainSettings::Pairs& pairs = *query.explain->pairs;
    const int64_t bytes = std::min(PairBytes(query, pairs), kMaxReplyBytes);
    each_output += bytes;
    all_outputs += bytes * std::ssize(pairs.outputs);
  }
  if (fixed + each_output > available) return TooLarge(query);
  const int64_t rows = available / (fixed + all_outputs);
  const std::span<const uint32_t> starts = WholeGroups(query);
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t size = (i + 1 < starts.size() ? starts[i + 1] : query.rows.count) - starts[i];
    if (size <= rows) continue;
    return absl::OutOfRangeError(absl::StrCat(
        "the group that starts at row ", query.first_row + starts[i] + 1, " has ", size,
        " rows, and only ", rows, " fit in a reply; ask for no ranks or totals"));
  }
  return rows > 0 ? ReplyCapacity{rows} : ReplyCapacity{1, (available - fixed) / each_output};
}

absl::StatusOr<ReplyCapacity> CapacityForSummary(const ServedModel& model, const Query& query) {
  const ExplainSettings& settings = *query.explain;
  const int64_t outputs = model.scorer().outputs();
  const int64_t cells = outputs * (settings.layout->width + 1);
  const int64_t pairs =
      settings.pairs ? settings.pairs->top * std::ssize(settings.pairs->outputs) : 0;
  if (NameBytes(settings) + 16 * cells + pairs * NamedPairBytes(settings) >
      BytesForRows(model, query)) {
    return absl::OutOfRangeError(absl::StrCat("a summary of ", settings.layout->width,
                                              " columns would pass 4 MiB; set sparse",
                                              pairs > 0 ? ", or ask for fewer pairs" : ""));
  }
  return ReplyCapacity{std::max<int64_t>(1, kMaxReplyBytes / (4 * cells + 24 * outputs))};
}

}  // namespace understory
