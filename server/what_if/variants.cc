#include "server/what_if/variants.h"

#include "models/batch/bytes.h"

namespace understory::what_if {

Variants::Variants(const Schema& schema, const Rows& rows)
    : schema_(schema), rows_(rows), buffers_(schema.size()) {
  for (const uint32_t column : schema.text_columns()) {
    buffers_[column].is_text = rows.sources[rows.place(column).source].layout == Layout::kText;
  }
}

int32_t Variants::Buffer::AddText(std::string_view text) {
  texts += text;
  offsets.push_back(texts.size());
  return offsets.size() - 2;
}

void Variants::Repeat(int64_t row, int64_t copies) {
  count_ += copies;
  for (uint32_t column = 0; column < buffers_.size(); ++column) {
    Buffer& buffer = buffers_[column];
    const auto [source, position] = rows_.place(column);
    const Cells& cells = rows_.sources[source];
    if (buffer.is_text) {
      const Bytes text = ReadText(cells, row);
      buffer.indices.resize(count_,
                            text.data == nullptr ? -1 : buffer.AddText({text.data, text.size}));
      continue;
    }
    const Number number = ReadNumber(cells, row, position);
    const auto& vocabulary = schema_.columns()[column].vocabulary;
    const bool needs_code = vocabulary != nullptr && !cells.codes && !std::isnan(number.real);
    buffer.numbers.resize(count_, needs_code ? vocabulary->CodeOf(number) : number.real);
  }
}

void Variants::Set(int64_t variant, const VariedColumn& column, double value) {
  Buffer& buffer = buffers_[column.index];
  if (buffer.is_text) {
    buffer.indices[variant] = std::isnan(value) ? -1 : buffer.AddText(column.TextOf(value));
  } else {
    buffer.numbers[variant] = value;
  }
}

Query Variants::ToQuery() && {
  Query query{.keep_going = true, .observed = false};
  Rows& rows = query.rows;
  rows.count = count_;
  const auto keep = [&](std::string_view bytes) {
    return rows.converted.emplace_front(bytes).data();
  };
  for (Buffer& each : buffers_) {
    const Buffer buffer = std::move(each);
    const uint32_t column = rows.sources.size();
    rows.runs.push_back({column, {column}});
    rows.sources.push_back(
        buffer.is_text ? Cells{.layout = Layout::kText,
                               .dictionary_size = static_cast<uint32_t>(buffer.offsets.size() - 1),
                               .values = keep(buffer.texts),
                               .offsets = keep(AsBytes(buffer.offsets)),
                               .indices = keep(AsBytes(buffer.indices))}
                       : Cells{.codes = schema_.columns()[column].vocabulary != nullptr,
                               .values = keep(AsBytes(buffer.numbers))});
  }
  return query;
}

}  // namespace understory::what_if
