#include "client/cli/answer_columns.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "models/batch/bytes.h"

namespace understory::cli {

int32_t AnswerColumns::Dictionary::IndexOf(std::string_view text) {
  if (text.empty()) return -1;
  const auto [entry, is_new] = indices_.try_emplace(text, indices_.size());
  if (is_new) entries_.Add({TextCell::kText, text});
  return entry->second;
}

TextCells AnswerColumns::Dictionary::With(std::vector<int32_t> indices) const {
  TextCells cells = indices.empty() ? TextCells() : entries_;
  cells.indices = std::move(indices);
  return cells;
}

std::string AnswerColumns::Heading(std::string_view name, uint32_t output) const {
  return report_.model.outputs() == 1 ? std::string(name) : absl::StrCat(name, "[", output, "]");
}

// Takes one position in each row of a row-major buffer.
template <typename Number>
void AnswerColumns::AddNumbers(std::string name, const std::string& buffer, size_t position) {
  const std::span all = View<Number>(buffer);
  std::vector<Number> numbers(answers_->count);
  const size_t width = numbers.empty() ? 0 : all.size() / numbers.size();
  for (size_t row = 0; row < numbers.size(); ++row) numbers[row] = all[row * width + position];
  for (const int64_t row : rejected_) numbers[row] = NAN;
  columns_.push_back({std::move(name), std::move(numbers)});
}

template <typename IndexOfRow>
void AnswerColumns::AddWords(std::string name, const Dictionary& dictionary,
                             const IndexOfRow& index_of) {
  std::vector<int32_t> indices(answers_->count);
  for (size_t row = 0; row < indices.size(); ++row) indices[row] = index_of(row);
  columns_.push_back({std::move(name), dictionary.With(std::move(indices))});
}

template <typename AppendRow>
void AnswerColumns::AddTexts(std::string name, const AppendRow& append) {
  TextCells cells{.offsets = std::vector<int32_t>(answers_->count + 1),
                  .kinds = std::vector<TextCell::Kind>(answers_->count)};
  for (int64_t row = 0; row < answers_->count; ++row) {
    append(row, cells.bytes);
    cells.offsets[row + 1] = cells.bytes.size();
    if (cells.offsets[row + 1] > cells.offsets[row]) cells.kinds[row] = TextCell::kText;
  }
  columns_.push_back({std::move(name), std::move(cells)});
}

// `place` counts among the outputs that have pairs.
void AnswerColumns::AddPairs(size_t place) {
  const uint32_t output = report_.pair_outputs[place];
  const std::vector<std::string>& names = report_.names;
  // A matrix is symmetric, so only its diagonal and what lies above are given.
  for (size_t i = 0; i < names.size() && report_.top_pairs == 0; ++i) {
    for (size_t j = i; j < names.size(); ++j) {
      AddNumbers<float>(Heading(absl::StrCat("interaction:", names[i], ":", names[j]), output),
                        answers_->batch.interactions(),
                        (place * names.size() + i) * names.size() + j);
    }
  }
  const std::span members = View<uint32_t>(answers_->batch.pair_columns());
  for (int64_t rank = 0; rank < report_.top_pairs; ++rank) {
    const auto heading = [&](const char* part) {
      return Heading(absl::StrCat("pair", rank + 1, ":", part), output);
    };
    const auto member = [&](int64_t row, int side) {
      const size_t at = (row * report_.pair_outputs.size() + place) * report_.top_pairs + rank;
      return answers_->Rejected(row) ? kNoPair : members[2 * at + side];
    };
    for (const int side : {0, 1}) {
      AddWords(heading(side == 0 ? "first" : "second"), names_, [&](int64_t row) {
        return member(row, side) == kNoPair ? -1 : names_.IndexOf(names[member(row, side)]);
      });
    }
    AddNumbers<float>(heading("value"), answers_->batch.pair_values(),
                      place * report_.top_pairs + rank);
    for (int64_t row = 0; row < answers_->count; ++row) {
      if (member(row, 0) == kNoPair) std::get<std::vector<float>>(columns_.back().cells)[row] = NAN;
    }
  }
}

void AnswerColumns::AddReasons() {
  const ReasonsView* const view = answers_->reasons ? &*answers_->reasons : nullptr;
  struct Words {
    int32_t name, code, text;
  };
  std::vector<Words> words;  // By heading.
  for (const auto& heading : answers_->batch.reason_table().headings()) {
    words.push_back({names_.IndexOf(heading.name()), codes_.IndexOf(heading.code()),
                     texts_.IndexOf(heading.text())});
  }
  AddWords("outcome", classes_, [&](int64_t row) { return classes_.IndexOf(view->Outcome(row)); });
  std::vector<const ReasonsView::Reason*> reasons(answers_->count);
  for (size_t rank = 0; std::cmp_less(rank, report_.reasons); ++rank) {
    std::vector<float> contributions(answers_->count, NAN);
    for (int64_t row = 0; row < answers_->count; ++row) {
      reasons[row] = rank < view->Of(row).size() ? &view->Of(row)[rank] : nullptr;
      if (reasons[row] != nullptr) contributions[row] = reasons[row]->contribution;
    }
    const std::string prefix = absl::StrCat("reason", rank + 1, ":");
    const auto add_words = [&](const char* part, const Dictionary& all, int32_t Words::* word) {
      AddWords(prefix + part, all, [&](int64_t row) {
        return reasons[row] == nullptr ? -1 : words[reasons[row]->index].*word;
      });
    };
    add_words("name", names_, &Words::name);
    AddTexts(prefix + "values", [&](int64_t row, std::string& out) {
      if (reasons[row] != nullptr) view->AppendCells(*reasons[row], out);
    });
    columns_.push_back({prefix + "contribution", std::move(contributions)});
    add_words("code", codes_, &Words::code);
    add_words("text", texts_, &Words::text);
  }
  AddTexts("withheld", [&](int64_t row, std::string& out) {
    if (!view->table().withheld().empty()) out += absl::StrJoin(view->Withheld(row), "; ");
  });
}

void AnswerColumns::AddModel() {
  const auto add_constant = [&](const char* name, const std::string& text) {
    Dictionary one;
    AddWords(name, one, [index = one.IndexOf(text)](int64_t) { return index; });
  };
  add_constant("model_name", report_.recorded->name());
  columns_.push_back(
      {"model_version", std::vector<int64_t>(answers_->count, report_.recorded->version())});
  add_constant("model_sha256", report_.recorded->sha256());
}

std::vector<PlainColumn> AnswerColumns::Of(const Answers& answers) {
  answers_ = &answers;
  rejected_.clear();
  for (const v1::RowProblem& problem : answers.problems) {
    if (!problem.error().empty()) rejected_.push_back(problem.row() - answers.first);
  }
  const v1::ResultBatch& batch = answers.batch;
  const v1::Model& model = report_.model;
  if (report_.numbered) {
    std::vector<int64_t> numbers;
    for (const int64_t row : View<int64_t>(batch.ids().numbers().values())) {
      numbers.push_back(row + 1);
    }
    columns_.push_back({"row", std::move(numbers)});
  }
  if (!model.classes().empty()) {
    std::vector<int32_t> indices;
    for (const std::string& name : model.classes()) indices.push_back(classes_.IndexOf(name));
    AddWords("predicted_class", classes_, [&](int64_t row) {
      const uint32_t predicted = View<uint32_t>(batch.classes())[row];
      return predicted < indices.size() ? indices[predicted] : -1;
    });
  }
  if (model.has_points()) AddNumbers<double>("score", batch.scores(), 0);
  const auto add_outputs = [&](const char* name, const std::string& buffer) {
    for (uint32_t i = 0; i < model.outputs(); ++i) AddNumbers<double>(Heading(name, i), buffer, i);
  };
  add_outputs("prediction", batch.predictions());
  add_outputs("margin", batch.margins());
  if (report_.explains) add_outputs("baseline", batch.baselines());
  const size_t width = report_.reasons > 0 ? 0 : report_.names.size();
  for (size_t i = 0; i < model.outputs() * width; ++i) {
    AddNumbers<float>(Heading("contribution:" + report_.names[i % width], i / width),
                      batch.contributions(), i);
  }
  for (size_t place = 0; place < report_.pair_outputs.size(); ++place) AddPairs(place);
  if (report_.reasons > 0) AddReasons();
  if (report_.has_problems) {
    AddTexts("problems", [&](int64_t row, std::string& out) {
      if (!answers.problems.empty()) out += ProblemsText(answers.ProblemsOf(row));
    });
  }
  if (report_.recorded) AddModel();
  answers_ = nullptr;
  return std::exchange(columns_, {});
}

std::vector<std::string> AnswerColumns::Names() {
  std::vector<std::string> names;
  for (PlainColumn& column : Of({.batch = v1::ResultBatch::default_instance()})) {
    names.push_back(std::move(column.name));
  }
  return names;
}

}  // namespace understory::cli
