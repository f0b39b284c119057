#include "client/cli/input.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "client/cli/run.h"
#include "client/cpp/sampler.h"
#include "client/files/cell_text.h"
#include "client/files/column_names.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "models/batch/row_error.h"
#include "models/batch/schema.h"
#include "models/batch/select.h"
#include "models/batch/wire.h"

namespace understory::cli {
namespace {

// A background must fit in the first request, beside that request's own rows.
constexpr int64_t kBackgroundBytes = 56 << 20;

absl::StatusOr<std::vector<double>> AsFloats(const v1::Numbers& numbers, int64_t rows) {
  ASSIGN_OR_RETURN(const Cells cells, ViewNumbers(numbers, rows));
  std::vector<double> floats(rows);
  for (int64_t row = 0; row < rows; ++row) floats[row] = ReadNumber(cells, row, 0).real;
  return floats;
}

// In a folder that pandas wrote, whole numbers are floats in those files where they have a gap.
absl::Status GiveSameTypes(v1::Batch& one, v1::Batch& other) {
  if (one.columns_size() != other.columns_size()) return Invalid("its files differ in format");
  for (int i = 0; i < one.columns_size(); ++i) {
    if (one.columns(i).has_text() != other.columns(i).has_text()) {
      return Invalid("column ", Quote(one.columns(i).name()), " is text in only some of its files");
    }
    if (one.columns(i).numbers().type() == other.columns(i).numbers().type()) continue;
    for (v1::Batch* batch : {&one, &other}) {
      v1::Numbers& numbers = *batch->mutable_columns(i)->mutable_numbers();
      ASSIGN_OR_RETURN(const std::vector<double> floats, AsFloats(numbers, batch->rows()));
      SetNumbers(numbers, floats).clear_validity();
    }
  }
  return absl::OkStatus();
}

// Whether the file's own header names all the model's columns, and so overrides the flags.
bool HasOwnHeader(Input::Source source, const v1::Model& model) {
  if (source.options.columns.empty() && !source.options.header) return false;
  source.options.columns.clear();
  source.options.header.reset();
  std::vector<std::string> names =
      Input(std::move(source), model).ColumnNames().value_or(std::vector<std::string>());
  for (std::string& name : names) name = LooseName(name);
  return std::ranges::all_of(model.columns(), [&](const v1::ColumnInfo& column) {
    return std::ranges::count(names, LooseName(column.name())) > 0;
  });
}

absl::StatusOr<v1::Batch> ReadBackground(const Command& command, const v1::Model& model) {
  const std::string& path = command.explain.background;
  std::error_code error;
  if (path != "-" && !std::filesystem::exists(path, error)) {
    return Invalid(Quote(path), " is no file, and the model has ",
                   model.backgrounds().empty()
                       ? "no backgrounds of its own"
                       : "only " + Printable(absl::StrJoin(model.backgrounds(), ", ")));
  }
  if (path == "-" && std::ranges::count(command.rows, "-") > 0) {
    return Invalid("standard input cannot be both the rows and the background");
  }
  Input::Source source{{path}, command.files, "", command.explain.background_weight};
  source.options.keep_going = false;
  source.options.keep.clear();
  source.options.batch_bytes = kBackgroundBytes;
  if (path != "-" && HasOwnHeader(source, model)) {
    source.options.columns.clear();
    source.options.header.reset();
  }
  // This draws the rows that the server would, without having to send the whole file.
  source.sample = command.explain.background_sample;
  source.seed = command.seed;
  Input input(std::move(source), model);
  v1::Batch batch;
  ASSIGN_OR_RETURN(const bool any, input.Next(batch));
  if (!any) return Invalid(Printable(path), ": it has no rows");
  for (v1::Batch next;;) {
    ASSIGN_OR_RETURN(const bool more, input.Next(next));
    if (!more) break;
    if (batch.ByteSizeLong() + next.ByteSizeLong() > kBackgroundBytes) {
      return Invalid(Printable(path), ": it has more than ", batch.rows(),
                     " rows; ask for fewer with --background-sample");
    }
    RETURN_IF_ERROR(At(GiveSameTypes(batch, next), Printable(path)));
    ASSIGN_OR_RETURN(const BatchView view, BatchView::Create(next));
    std::vector<uint32_t> all(next.rows());
    std::iota(all.begin(), all.end(), 0);
    view.Append(all, batch);
  }
  input.NoteUnseenExamples("the background's ");
  return batch;
}

}  // namespace

v1::ColumnInfo UntypedColumn(const std::string& name) {
  v1::ColumnInfo column;
  column.set_name(name);
  column.mutable_vocabulary();
  return column;
}

Input::Source Input::SourceOf(const Command& command) {
  Source source{command.rows,   command.files, command.label, command.weight,
                command.sample, command.seed,  command.by};
  if (!source.by.empty() && std::ranges::count(command.files.keep, source.by) == 0) {
    source.options.keep.push_back(source.by);
  }
  return source;
}

Input::Input(Source source, v1::Model model)
    : source_(std::move(source)),
      model_(std::move(model)),
      files_(source_.paths, model_, source_.options, Say) {}

absl::Status Input::AddExtraColumns() {
  const auto shared = std::ranges::find(model_.columns(), source_.weight, &v1::ColumnInfo::name);
  if (shared != model_.columns().end() && shared->kind() == v1::ColumnInfo::KIND_NUMBER) {
    shared_weight_ = shared - model_.columns().begin();
  }
  std::vector<std::string> extras;
  for (const std::string& name : {source_.label, shared_weight_ ? "" : source_.weight}) {
    if (name.empty()) continue;
    if (std::ranges::count(model_.columns(), name, &v1::ColumnInfo::name) > 0 ||
        std::ranges::count(extras, name) > 0) {
      return Invalid("column ", Quote(name),
                     " cannot be a label or a weight, since it has another use");
    }
    extras.push_back(name);
  }
  // A model without names takes the file's other columns, in their order.
  if (model_.positional() && !extras.empty()) {
    ASSIGN_OR_RETURN(std::vector<std::string> names, ColumnNames());
    std::erase_if(names,
                  [&](const std::string& name) { return std::ranges::count(extras, name) > 0; });
    if (std::ssize(names) > model_.columns_size()) {
      for (const std::string& name : source_.options.keep) std::erase(names, name);
    }
    if (std::ssize(names) != model_.columns_size()) {
      return Invalid("besides ", Quote(absl::StrJoin(extras, ", ")), " the rows have ",
                     Count(names.size(), "column"), ", and the model takes ", model_.columns_size(),
                     ", which match by position");
    }
    const bool has_own_names = MatchNames(names, model_).ok();  // f0, f1 and so on, in any order.
    for (size_t i = 0; i < names.size() && !has_own_names; ++i) {
      model_.mutable_columns(i)->set_name(names[i]);
    }
    model_.set_positional(false);
  }
  if (!source_.label.empty()) {
    v1::ColumnInfo& label = *model_.add_columns() = UntypedColumn(source_.label);
    *label.mutable_vocabulary()->mutable_texts() = model_.classes();
  }
  if (!source_.weight.empty() && !shared_weight_) {
    v1::ColumnInfo& weight = *model_.add_columns();
    weight.set_name(source_.weight);
    weight.set_kind(v1::ColumnInfo::KIND_NUMBER);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Input::Read(v1::Batch& batch) {
  if (!std::exchange(started_, true)) RETURN_IF_ERROR(AddExtraColumns());
  ASSIGN_OR_RETURN(const bool more, files_.Next(batch));
  if (!more) return false;
  progress_.Show(rows_ += batch.rows(), files_.ShareRead());
  if (!source_.by.empty()) RETURN_IF_ERROR(TakeGroups(batch));
  if (source_.label.empty() && source_.weight.empty()) return true;
  if (batch.columns().empty()) {
    return Invalid("LIBSVM has no named columns for a label or a weight; use CSV");
  }
  if (!source_.weight.empty()) RETURN_IF_ERROR(TakeWeights(batch));
  if (!source_.label.empty()) batch.set_allocated_labels(batch.mutable_columns()->ReleaseLast());
  return true;
}

absl::Status Input::TakeGroups(v1::Batch& batch) const {
  const std::vector<std::string>& kept = source_.options.keep;
  ASSIGN_OR_RETURN(
      const TextCells cells,
      At(files_.kept()[std::ranges::find(kept, source_.by) - kept.begin()]->AsText(), "--by"));
  for (int64_t row = 0; row < batch.rows(); ++row) {
    AppendText(absl::StripAsciiWhitespace(cells.At(row).text),
               *batch.mutable_groups()->mutable_text());
  }
  return absl::OkStatus();
}

absl::Status Input::TakeWeights(v1::Batch& batch) {
  const v1::Column& column = batch.columns(shared_weight_.value_or(batch.columns_size() - 1));
  if (!column.has_numbers()) {
    return Invalid("column ", Quote(source_.weight), ": every weight must be a number");
  }
  ASSIGN_OR_RETURN(const std::vector<double> weights, AsFloats(column.numbers(), batch.rows()));
  const auto gap = std::ranges::find_if(weights, [](double each) { return std::isnan(each); });
  if (gap != weights.end()) {
    return AtCell(Invalid("the weight is missing"), rows_ - (weights.end() - gap), source_.weight);
  }
  SetNumbers(*batch.mutable_weights(), weights);
  if (!shared_weight_) batch.mutable_columns()->RemoveLast();
  return absl::OkStatus();
}

absl::StatusOr<std::deque<FileRows>> Input::ReadSample() {
  Sampler sampler(source_.sample, source_.seed);
  // For each batch, by its last position: the rows that could be taken, and their kept cells.
  std::map<int64_t, std::pair<std::vector<int64_t>, Kept>> candidates;
  for (v1::Batch batch;;) {
    const int64_t first = rows_;
    ASSIGN_OR_RETURN(const bool more, Read(batch));
    if (!more) break;
    RETURN_IF_ERROR(sampler.Add(std::exchange(batch, {})));
    std::vector<uint32_t> rows;
    for (int64_t at = first; at < rows_ && !files_.kept().empty(); ++at) {
      if (!sampler.MayTake(at)) continue;
      rows.push_back(at - first);
      candidates[rows_ - 1].first.push_back(at);
    }
    if (!rows.empty()) candidates[rows_ - 1].second = SelectKept(files_.kept(), rows);
  }
  std::deque<FileRows> sample;
  for (v1::Batch& batch : std::move(sampler).Take()) {
    FileRows& taken = sample.emplace_back(std::move(batch));
    if (candidates.empty()) continue;
    const std::span positions = View<int64_t>(taken.batch.ids().numbers().values());
    const auto& [held, kept] = candidates.lower_bound(positions[0])->second;
    std::vector<uint32_t> rows;
    for (const int64_t at : positions) {
      rows.push_back(std::ranges::lower_bound(held, at) - held.begin());
    }
    taken.kept = SelectKept(kept, rows);
  }
  return sample;
}

absl::StatusOr<bool> Input::Next(v1::Batch& batch) {
  if (source_.sample == 0) return Read(batch);
  if (!sample_) {
    ASSIGN_OR_RETURN(sample_, ReadSample());
  }
  if (sample_->empty()) return false;
  batch = std::move(sample_->front().batch);
  sampled_kept_ = std::move(sample_->front().kept);
  sample_->pop_front();
  return true;
}

void Input::NoteUnseen(const std::map<std::string, uint64_t>& unseen) const {
  for (int i = 0; i < model_.columns_size(); ++i) {
    const auto found = unseen.find(model_.columns(i).name());
    if (found == unseen.end()) continue;
    Say(absl::StrCat(
        "column ", Quote(found->first), ": ", Count(found->second, "cell"),
        " held a category not seen in training",
        files_.UnseenExample(i).empty() ? "" : ", such as " + files_.UnseenExample(i)));
  }
}

void Input::NoteUnseenExamples(std::string_view whose) const {
  for (int i = 0; i < model_.columns_size(); ++i) {
    if (files_.UnseenExample(i).empty()) continue;
    Say(absl::StrCat(whose, "column ", Quote(model_.columns(i).name()),
                     " holds categories not seen in training, such as ", files_.UnseenExample(i)));
  }
}

absl::Status Input::Locate(const absl::Status& status) const {
  const std::optional<int64_t> row = RowError::Of(status).row;
  if (!row) return status;
  if (source_.sample > 0) return At(status, "in the sample");
  const std::string place = files_.Locate(*row);
  return place.empty() ? status : At(status, place, ", and among all the files");
}

absl::StatusOr<v1::ExplainOptions> ExplainOptionsOf(const Command& command,
                                                    const v1::Model& model) {
  const ExplainFlags& flags = command.explain;
  v1::ExplainOptions options;
  options.set_method(static_cast<v1::Method>(flags.method));
  options.set_unit(static_cast<v1::Unit>(flags.unit));
  options.set_grouping(flags.grouping);
  options.set_sparse(flags.sparse);
  if (flags.background.empty()) return options;
  v1::Background& background = *options.mutable_background();
  if (std::ranges::count(model.backgrounds(), flags.background) == 0) {
    ASSIGN_OR_RETURN(*background.mutable_batch(),
                     At(ReadBackground(command, model), "the background"));
    return options;
  }
  if (!flags.background_weight.empty()) {
    return Invalid("a background in the bundle has its own weights");
  }
  background.set_name(flags.background);
  background.set_sample(flags.background_sample);
  if (flags.background_sample > 0) background.set_seed(command.seed);
  return options;
}

v1::PairOptions PairOptionsOf(const ExplainFlags& flags, uint32_t top) {
  v1::PairOptions pairs;
  pairs.set_index(static_cast<v1::PairOptions::Index>(flags.interactions));
  pairs.set_top(flags.top_pairs > 0 ? flags.top_pairs : top);
  std::vector<uint32_t> outputs = flags.pair_outputs;
  std::ranges::sort(outputs);
  pairs.mutable_outputs()->Assign(outputs.begin(), std::unique(outputs.begin(), outputs.end()));
  return pairs;
}

}  // namespace understory::cli
