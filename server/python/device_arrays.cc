// The native module's functions for arrays on the GPU. native.pyi describes them.
#include <cmath>

#include "server/python/handles.h"

namespace understory {
namespace {

// DLPack's layouts, from version 1.0 of its specification.
struct Tensor {
  void* data;
  int32_t device_type = 2;  // CUDA.
  int32_t device = 0;
  int32_t dimensions;
  uint8_t code = 2;  // Floats.
  uint8_t bits;
  uint16_t lanes = 1;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset = 0;
};

struct OlderTensor {
  static constexpr char kName[] = "dltensor";

  Tensor tensor;
  void* context;
  void (*deleter)(OlderTensor*);
};

struct VersionedTensor {
  static constexpr char kName[] = "dltensor_versioned";

  uint32_t major = 1;
  uint32_t minor = 0;
  void* context;
  void (*deleter)(VersionedTensor*);
  uint64_t flags = 0;
  Tensor tensor;
};

using Sizes = std::vector<int64_t>;

// The deleter touches nothing of Python's, since a consumer may call it on any thread.
template <typename Managed>
PyObject* CapsuleOf(const std::shared_ptr<char>& memory, uint8_t bits, Sizes shape, Sizes strides) {
  struct Export : Managed {
    std::shared_ptr<char> memory;
    Sizes shape;
    Sizes strides;
  };
  auto* own = new Export{{}, memory, std::move(shape), std::move(strides)};
  own->tensor = {.data = memory.get(),
                 .dimensions = static_cast<int32_t>(own->shape.size()),
                 .bits = bits,
                 .shape = own->shape.data(),
                 .strides = own->strides.data()};
  own->deleter = [](Managed* managed) { delete static_cast<Export*>(managed); };
  // A consumer renames the capsule as it takes the tensor over.
  return PyCapsule_New(static_cast<Managed*>(own), Managed::kName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
    managed->deleter(managed);
  });
}

int ToSizes(PyObject* list, Sizes* sizes) {
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) {
    sizes->push_back(PyLong_AsLongLong(PyList_GetItem(list, i)));
  }
  return PyErr_Occurred() == nullptr;
}

// For a loan or for memory, whose host must still have its GPU.
int ToGpuHandle(PyObject* capsule, Handle** handle) {
  if (ToHandle(capsule, handle) == 0) return 0;
  if ((*handle)->made_after == forks && (*handle)->host->gpu_memory() != nullptr) return 1;
  Raise(absl::UnavailableError("the GPU has failed, or belongs to the process before a fork"));
  return 0;
}

PyObject* NoneOr(const absl::Status& status) {
  return status.ok() ? Py_NewRef(Py_None) : Raise(status);
}

PyObject* Lend(PyObject* /*module*/, PyObject* arguments) {
  Handle* model = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&", ToHandle, &model)) return nullptr;
  const GpuMemory* gpu = model->host->gpu_memory();
  if (gpu == nullptr) return Py_NewRef(Py_None);
  return Wrap({.host = model->host, .loan = std::make_shared<Loan>(*gpu)});
}

PyObject* WaitFor(PyObject* /*module*/, PyObject* arguments) {
  Handle* own = nullptr;
  uintptr_t stream = 0;
  if (!PyArg_ParseTuple(arguments, "O&k", ToGpuHandle, &own, &stream)) return nullptr;
  const GpuMemory& gpu = *own->host->gpu_memory();
  return NoneOr(WithoutGil([&] { return gpu.WaitFor(stream); }));
}

PyObject* Add(PyObject* /*module*/, PyObject* arguments) {
  Handle* own = nullptr;
  int64_t rows = 0;
  Cells cells;
  LentCells lent;
  auto& [values, present] = lent;
  if (!PyArg_ParseTuple(arguments, "O&(lI)b(kll)(kll)(dk)", ToGpuHandle, &own, &rows, &cells.width,
                        &cells.type, &values.data, &values.row_bytes, &values.column_bytes,
                        &present.data, &present.row_bytes, &present.column_bytes,
                        &cells.sentinel.real, &cells.sentinel.integer)) {
    return nullptr;
  }
  cells.has_sentinel = !std::isnan(cells.sentinel.real);
  const auto number = WithoutGil([&] { return own->loan->Add(cells, lent, rows); });
  return number.ok() ? PyLong_FromLong(*number) : Raise(number.status());
}

PyObject* IsFinite(PyObject* /*module*/, PyObject* arguments) {
  Handle* own = nullptr;
  const char* reference = nullptr;
  size_t size = 0;
  int64_t rows = 0;
  int64_t width = 0;
  if (!PyArg_ParseTuple(arguments, "O&y#(ll)", ToGpuHandle, &own, &reference, &size, &rows,
                        &width)) {
    return nullptr;
  }
  const GpuMemory& gpu = *own->host->gpu_memory();
  const auto finite = WithoutGil([&]() -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const Cells cells, own->loan->Find({reference, size}, rows, width));
    return gpu.IsFinite(cells, rows);
  });
  return finite.ok() ? PyBool_FromLong(*finite) : Raise(finite.status());
}

PyObject* Allocate(PyObject* /*module*/, PyObject* arguments) {
  Handle* own = nullptr;
  int64_t bytes = 0;
  if (!PyArg_ParseTuple(arguments, "O&l", ToGpuHandle, &own, &bytes)) return nullptr;
  const GpuMemory& gpu = *own->host->gpu_memory();
  const auto memory = WithoutGil([&] { return gpu.Allocate(bytes); });
  if (!memory.ok()) return Raise(memory.status());
  return Py_BuildValue("Nk", Wrap({.host = own->host, .memory = *memory}), memory->get());
}

PyObject* Keep(PyObject* /*module*/, PyObject* arguments) {
  Handle* own = nullptr;
  KeptAnswers kept;
  if (!PyArg_ParseTuple(arguments, "O&kkkk", ToGpuHandle, &own, &kept.features, &kept.margins,
                        &kept.predictions, &kept.contributions)) {
    return nullptr;
  }
  own->loan->answers = kept;
  return Py_NewRef(Py_None);
}

PyObject* Copy(PyObject* /*module*/, PyObject* arguments) {
  Handle* own = nullptr;
  void* to = nullptr;
  void* from = nullptr;
  int64_t bytes = 0;
  if (!PyArg_ParseTuple(arguments, "O&kkl", ToGpuHandle, &own, &to, &from, &bytes)) return nullptr;
  const GpuMemory& gpu = *own->host->gpu_memory();
  return NoneOr(WithoutGil([&] { return gpu.Copy(to, from, bytes); }));
}

PyObject* ToDlpack(PyObject* /*module*/, PyObject* arguments) {
  Handle* own = nullptr;
  uint8_t bits = 0;
  Sizes shape;
  Sizes strides;
  int versioned = 0;
  if (!PyArg_ParseTuple(arguments, "O&bO&O&p", ToGpuHandle, &own, &bits, ToSizes, &shape, ToSizes,
                        &strides, &versioned)) {
    return nullptr;
  }
  return (versioned ? CapsuleOf<VersionedTensor> : CapsuleOf<OlderTensor>)(own->memory, bits, shape,
                                                                           strides);
}

}  // namespace

PyMethodDef device_functions[] = {{"lend", Lend, METH_VARARGS},
                                  {"wait_for", WaitFor, METH_VARARGS},
                                  {"add", Add, METH_VARARGS},
                                  {"is_finite", IsFinite, METH_VARARGS},
                                  {"allocate", Allocate, METH_VARARGS},
                                  {"keep", Keep, METH_VARARGS},
                                  {"copy", Copy, METH_VARARGS},
                                  {"to_dlpack", ToDlpack, METH_VARARGS},
                                  {}};

}  // namespace understory
