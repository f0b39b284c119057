#include "client/columns/columns.h"

#include "models/base/text.h"

namespace understory {

void TextCell::AppendAsJson(std::string& out) const {
  if (kind == kText) return AppendJsonString(text, out);
  out += kind == kMissing ? "null" : text;
}

Kept SelectKept(const Kept& kept, std::span<const uint32_t> rows) {
  Kept selected;
  for (const auto& column : kept) selected.push_back(column->Select(rows));
  return selected;
}

std::shared_ptr<const KeptColumn> KeptText::Select(std::span<const uint32_t> rows) const {
  TextCells selected;
  for (const uint32_t row : rows) selected.Add(cells_.At(row));
  return std::make_shared<KeptText>(std::move(selected));
}

}  // namespace understory
