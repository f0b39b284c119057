#include "client/cli/input.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "absl/strings/str_join.h"
#include "client/cli/run.h"
#include "client/cpp/sampler.h"
#include "client/files/cell_text.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/bytes.h"
#include "models/batch/row_error.h"
#include "models/batch/schema.h"
#include "models/batch/select.h"

namespace understory::cli {
namespace {

// A background must fit in the first request, beside that request's own rows.
constexpr int64_t kBackgroundBytes = 56 << 20;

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
    if (command.explain.background_sample == 0 ||
        batch.ByteSizeLong() + next.ByteSizeLong() > kBackgroundBytes) {
      return Invalid(Printable(path), ": it has more than ", batch.rows(),
                     " rows; ask for fewer with --background-sample");
    }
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
  return {command.rows, command.files, command.label, command.weight, command.sample, command.seed};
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
    if (std::ssize(names) != model_.columns_size()) {
      return Invalid("besides ", Quote(absl::StrJoin(extras, ", ")), " the rows have ",
                     Count(names.size(), "column"), ", and the model takes ", model_.columns_size(),
                     ", which match by position");
    }
    for (size_t i = 0; i < names.size(); ++i) model_.mutable_columns(i)->set_name(names[i]);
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
  if (source_.label.empty() && source_.weight.empty()) return true;
  if (batch.columns().empty()) {
    return Invalid("LIBSVM has no named columns for a label or a weight; use CSV");
  }
  if (!source_.weight.empty()) {
    const v1::Column& weights = batch.columns(shared_weight_.value_or(batch.columns_size() - 1));
    if (!weights.has_numbers()) {
      return Invalid("column ", Quote(source_.weight), ": every weight must be a number");
    }
    const std::span values = View<double>(weights.numbers().values());
    const auto gap = std::ranges::find_if(values, [](double each) { return std::isnan(each); });
    if (gap != values.end()) {
      return AtCell(Invalid("the weight is missing"), rows_ - (values.end() - gap), source_.weight);
    }
    *batch.mutable_weights() = weights.numbers();
    if (!shared_weight_) batch.mutable_columns()->RemoveLast();
  }
  if (!source_.label.empty()) batch.set_allocated_labels(batch.mutable_columns()->ReleaseLast());
  return true;
}

absl::StatusOr<bool> Input::Next(v1::Batch& batch) {
  if (source_.sample == 0) return Read(batch);
  if (!sample_) {
    Sampler sampler(source_.sample, source_.seed);
    for (bool more = true; more;) {
      ASSIGN_OR_RETURN(more, Read(batch));
      if (more) RETURN_IF_ERROR(sampler.Add(std::move(batch)));
    }
    sample_ = std::move(sampler).Take();
  }
  if (sample_->empty()) return false;
  batch = std::move(sample_->front());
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
  const bool counts_rows = RowError::Of(status).row.has_value();
  return counts_rows && source_.sample > 0 ? At(status, "in the sample") : status;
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
