// Carries columns of any Arrow type from the input to the output.
#include "absl/strings/escaping.h"
#include "arrow/compute/api.h"
#include "arrow/extension_type.h"
#include "client/arrow/arrays.h"

namespace understory {
namespace {

TextCells ToText(const Array& array);

template <typename CellOf>
TextCells EachToText(const arrow::Array& array, TextCell::Kind kind, const CellOf& cell_of) {
  TextCells cells;
  for (int64_t row = 0; row < array.length(); ++row) {
    if (array.IsNull(row)) {
      cells.Add({});
    } else {
      cells.Add({kind, cell_of(row)});
    }
  }
  return cells;
}

TextCells ListsToText(const arrow::Array& lists) {
  return EachToText(lists, TextCell::kJson, [&](int64_t row) {
    const Array list = static_cast<arrow::BaseListScalar&>(*OrThrow(lists.GetScalar(row))).value;
    const TextCells items = ToText(list);
    std::string json = "[";
    for (int64_t i = 0; i < list->length(); ++i) items.At(i).AppendAsJson(json += i > 0 ? "," : "");
    return json + "]";
  });
}

TextCells StructsToText(const arrow::StructArray& structs) {
  std::vector<TextCells> fields;
  for (const Array& field : structs.fields()) fields.push_back(ToText(field));
  return EachToText(structs, TextCell::kJson, [&](int64_t row) {
    std::string json = "{";
    for (size_t i = 0; i < fields.size(); ++i) {
      absl::StrAppend(&json, i > 0 ? "," : "", JsonString(structs.type()->field(i)->name()), ":");
      fields[i].At(row).AppendAsJson(json);
    }
    return json + "}";
  });
}

TextCells BytesToText(const Array& array, bool is_uuid) {
  const Array bytes = OrThrow(arrow::compute::Cast(*array, arrow::binary()));
  return EachToText(*bytes, TextCell::kText, [&](int64_t row) {
    std::string hex = absl::BytesToHexString(static_cast<arrow::BinaryArray&>(*bytes).GetView(row));
    for (size_t at = 20; is_uuid && at >= 8; at -= 4) hex.insert(at, "-");
    return hex;
  });
}

TextCells ToText(const Array& array) {
  using enum arrow::Type::type;
  const arrow::Type::type type = array->type_id();
  if (type == EXTENSION) {
    const auto& extension = static_cast<const arrow::ExtensionArray&>(*array);
    return extension.extension_type()->extension_name() == "arrow.uuid"
               ? BytesToText(extension.storage(), true)
               : ToText(extension.storage());
  }
  if (type == DICTIONARY) {
    const auto& encoded = static_cast<const arrow::DictionaryArray&>(*array);
    return ToText(OrThrow(arrow::compute::Take(*encoded.dictionary(), *encoded.indices())));
  }
  if (type == STRUCT) return StructsToText(static_cast<const arrow::StructArray&>(*array));
  if (arrow::is_list_like(type) || arrow::is_list_view(type)) return ListsToText(*array);
  if (arrow::is_binary(type) || type == BINARY_VIEW || type == FIXED_SIZE_BINARY) {
    return BytesToText(array, false);
  }
  Array plain = array;
  std::string_view zone;
  if (type == TIMESTAMP) {  // In UTC, which needs no database of time zones.
    const auto& timestamp = static_cast<const arrow::TimestampType&>(*array->type());
    zone = timestamp.timezone().empty() ? "" : "Z";
    plain = OrThrow(array->View(arrow::timestamp(timestamp.unit())));
  }
  const auto texts = std::static_pointer_cast<arrow::StringArray>(
      OrThrow(arrow::compute::Cast(*plain, arrow::utf8())));
  const bool is_number = arrow::is_numeric(type) || arrow::is_decimal(type);
  TextCells cells =
      EachToText(*texts, is_number || type == BOOL ? TextCell::kJson : TextCell::kText,
                 [&](int64_t row) { return absl::StrCat(texts->GetView(row), zone); });
  for (int64_t row = 0; arrow::is_floating(type) && row < array->length(); ++row) {
    const std::string_view text = cells.At(row).text;  // JSON has no such numbers.
    if (text == "nan" || text.ends_with("inf")) cells.kinds[row] = TextCell::kText;
  }
  return cells;
}

struct KeptArray final : KeptColumn {
  explicit KeptArray(Array cells) : array(std::move(cells)) {}

  // Slices can be taken of every type, and the usual case is one slice, which copies nothing.
  std::shared_ptr<const KeptColumn> Select(std::span<const uint32_t> rows) const override {
    arrow::ArrayVector runs;
    for (size_t first = 0, end = 0; first < rows.size(); first = end) {
      for (++end; end < rows.size() && rows[end] == rows[end - 1] + 1;) ++end;
      runs.push_back(array->Slice(rows[first], end - first));
    }
    if (runs.empty()) return ToKept(array->Slice(0, 0));
    return ToKept(runs.size() == 1 ? runs[0] : OrThrow(arrow::Concatenate(runs)));
  }

  absl::StatusOr<TextCells> AsText() const override {
    return CatchAsStatus([&]() -> absl::StatusOr<TextCells> { return ToText(array); });
  }

  const Array array;
};

}  // namespace

std::shared_ptr<const KeptColumn> ToKept(Array array) {
  // Arrow can do little with the dictionaries of string views that Polars saves.
  const auto* type = dynamic_cast<const arrow::DictionaryType*>(array->type().get());
  if (type != nullptr && type->value_type()->id() == arrow::Type::STRING_VIEW) {
    array = OrThrow(arrow::compute::Cast(
        *array, arrow::dictionary(type->index_type(), arrow::utf8(), type->ordered())));
  }
  return std::make_shared<KeptArray>(std::move(array));
}

Array FromKept(const KeptColumn& column) {
  if (const auto* kept = dynamic_cast<const KeptArray*>(&column)) return kept->array;
  const PlainColumn text{.cells = column.AsText().value()};
  return OrThrow(arrow::compute::Cast(*FromPlain(text), arrow::utf8()));
}

}  // namespace understory
