// Gives Python the command line's reader of CSV, JSON and LIBSVM files. native.pyi describes it.
#include "client/files/row_files.h"

#include "absl/strings/str_split.h"
#include "server/python/handles.h"

namespace understory {
namespace {

constexpr char kReaderName[] = "understory_engine.native.Reader";

struct Reader {
  v1::Model model;
  std::vector<std::string> notes;
  std::optional<RowFiles> files;
};

std::optional<char> CharacterIn(const char* text) {
  return text == nullptr ? std::nullopt : std::optional(text[0]);
}

// For names that each end in a NUL.
std::vector<std::string> NamesIn(MaybeBytes names) {
  std::vector<std::string> all = absl::StrSplit(names.value_or(""), '\0');
  all.pop_back();
  return all;
}

PyObject* OpenRows(PyObject* /*module*/, PyObject* arguments) {
  const char* path = nullptr;
  const char* encoding = nullptr;
  const char* delimiter = nullptr;
  const char* decimal = nullptr;
  MaybeBytes model;
  MaybeBytes columns;
  MaybeBytes keep;
  int format = 0;
  int header = 0;
  int spaces = 0;
  int keep_empty_rows = 0;
  int keep_going = 0;
  Py_ssize_t batch_bytes = 0;
  if (!PyArg_ParseTuple(arguments, "yO&(iszziippO&O&n)", &path, ToBytes, &model, &format, &encoding,
                        &delimiter, &decimal, &header, &spaces, &keep_empty_rows, &keep_going,
                        ToBytes, &columns, ToBytes, &keep, &batch_bytes)) {
    return nullptr;
  }
  auto reader = std::make_unique<Reader>();
  if (!reader->model.ParseFromString(model.value_or(""))) return Raise(Invalid("that is no Model"));
  reader->files.emplace(
      std::vector<std::string>{path}, reader->model,
      FileOptions{static_cast<RowsFormat>(format), encoding, CharacterIn(delimiter),
                  CharacterIn(decimal), header < 0 ? std::nullopt : std::optional(header > 0),
                  static_cast<Spaces>(spaces), keep_empty_rows != 0, keep_going != 0,
                  NamesIn(columns), NamesIn(keep), batch_bytes},
      [notes = &reader->notes](const std::string& note) { notes->push_back(note); });
  return PyCapsule_New(reader.release(), kReaderName, [](PyObject* capsule) {
    delete static_cast<Reader*>(PyCapsule_GetPointer(capsule, kReaderName));
  });
}

// Makes a list of `size` new references. If one is null, so is the list.
template <typename Make>
PyObject* ListOf(size_t size, const Make& make) {
  PyObject* list = PyList_New(size);
  for (size_t i = 0; list != nullptr && i < size; ++i) {
    PyObject* item = make(i);
    if (item == nullptr || PyList_SetItem(list, i, item) != 0) Py_CLEAR(list);
  }
  return list;
}

PyObject* TextOf(std::string_view text) {
  return PyUnicode_DecodeUTF8(text.data(), text.size(), "replace");
}

PyObject* ReadRows(PyObject* /*module*/, PyObject* capsule) {
  auto* reader = static_cast<Reader*>(PyCapsule_GetPointer(capsule, kReaderName));
  if (reader == nullptr) return nullptr;
  std::vector<TextCells> kept;
  const auto bytes = WithoutGil([&]() -> absl::StatusOr<std::string> {
    v1::Batch batch;
    ASSIGN_OR_RETURN(const bool more, reader->files->Next(batch));
    for (const auto& column : reader->files->kept()) {
      ASSIGN_OR_RETURN(kept.emplace_back(), column->AsText());
    }
    return more ? batch.SerializeAsString() : "";
  });
  if (!bytes.ok()) return Raise(bytes.status());
  const auto spelt = [&](const TextCells& cells, bool as_json) {
    return ListOf(cells.kinds.size(), [&](size_t row) {
      if (cells.kinds[row] == TextCell::kMissing) return Py_NewRef(Py_None);
      std::string json;
      if (as_json) cells.At(row).AppendAsJson(json);
      return TextOf(as_json ? json : cells.At(row).text);
    });
  };
  const auto column = [&](size_t i) {
    return Py_BuildValue("NN", spelt(kept[i], false), spelt(kept[i], true));
  };
  const std::vector<std::string> notes = std::exchange(reader->notes, {});
  return Py_BuildValue("y#NN", bytes->data(), std::ssize(*bytes), ListOf(kept.size(), column),
                       ListOf(notes.size(), [&](size_t i) { return TextOf(notes[i]); }));
}

}  // namespace

PyMethodDef file_functions[] = {
    {"open_rows", OpenRows, METH_VARARGS}, {"read_rows", ReadRows, METH_O}, {}};

}  // namespace understory
