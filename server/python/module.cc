// understory_engine.native: Python's handle on a Host. native.pyi describes its functions.
//
// Only bytes and numbers cross, so it needs no binding library, and one build suits every CPython
// from 3.11.
#include <pthread.h>

#include "kernels/cuda/cuda.h"
#include "models/base/status.h"
#include "server/python/handles.h"

namespace understory {
namespace {

// How long a step may keep Python from noticing Ctrl-C.
constexpr std::chrono::milliseconds kPatience(20);

PyObject* FromBytes(MaybeBytes bytes) {
  return bytes ? PyBytes_FromStringAndSize(bytes->data(), bytes->size()) : Py_NewRef(Py_None);
}

// False if warnings are errors, and one has been raised.
bool Warn(Host& host) {
  const std::string warning = host.TakeWarning();
  return warning.empty() || PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", warning.c_str()) == 0;
}

PyObject* Open(PyObject* /*module*/, PyObject* arguments) {
  int wants_gpu = 0;
  int needs_gpu = 0;
  int threads = 0;
  if (!PyArg_ParseTuple(arguments, "ppi", &wants_gpu, &needs_gpu, &threads)) return nullptr;
  auto host = WithoutGil([&] {
    const absl::StatusOr<Device> gpu = wants_gpu ? cuda::OpenDevice() : absl::StatusOr<Device>();
    auto opened = Host::Open(gpu, needs_gpu, threads);
    if (opened.ok() && wants_gpu && !gpu.ok() && !cuda::LacksGpu(gpu.status())) {
      (*opened)->Warn(gpu.status().message());
    }
    return opened;
  });
  return host.ok() ? Wrap({host->release()}) : Raise(host.status());
}

PyObject* Read(PyObject* /*module*/, PyObject* arguments) {
  const char* path = nullptr;
  if (!PyArg_ParseTuple(arguments, "y", &path)) return nullptr;
  const auto files = WithoutGil([&] { return BundleFiles::Read(path, nullptr); });
  if (!files.ok()) return Raise(files.status());
  PyObject* models = PyDict_New();
  for (const auto& [name, contents] : files->models) {
    PyObject* entry = Py_BuildValue("{yN}", name.c_str(), FromBytes(contents));
    if (models == nullptr || entry == nullptr || PyDict_Update(models, entry) != 0) {
      Py_CLEAR(models);
    }
    Py_XDECREF(entry);
  }
  return Py_BuildValue("yNNN", files->folder.c_str(), models, FromBytes(files->preprocessing),
                       FromBytes(files->serving));
}

// For a dict of at least one file, from its name to its contents.
int ToModels(PyObject* dict, std::map<std::string_view, std::string_view>* models) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value) != 0;) {
    MaybeBytes name;
    MaybeBytes contents;
    if (ToBytes(key, &name) == 0 || ToBytes(value, &contents) == 0) return 0;
    (*models)[name.value_or("")] = contents.value_or("");
  }
  if (models->empty()) PyErr_SetString(PyExc_ValueError, "there is no model file");
  return !models->empty();
}

PyObject* Load(PyObject* /*module*/, PyObject* arguments) {
  Handle* owner = nullptr;
  const char* key = nullptr;
  const char* name = nullptr;
  unsigned version = 0;
  const char* folder = nullptr;
  std::map<std::string_view, std::string_view> models;
  MaybeBytes preprocessing;
  MaybeBytes serving;
  if (!PyArg_ParseTuple(arguments, "O&ssI(yO&O&O&)", ToHandle, &owner, &key, &name, &version,
                        &folder, ToModels, &models, ToBytes, &preprocessing, ToBytes, &serving)) {
    return nullptr;
  }
  const auto description = WithoutGil([&]() -> absl::StatusOr<std::string> {
    using Text = std::optional<std::string>;
    const BundleFiles files{
        folder, {models.begin(), models.end()}, Text(preprocessing), Text(serving)};
    v1::ModelVersion id;
    id.set_name(name);
    id.set_version(version);
    ASSIGN_OR_RETURN(const auto loaded, owner->host->Load(key, files, id));
    return loaded->description().SerializeAsString();
  });
  if (!Warn(*owner->host)) {
    owner->host->Unload(key);  // No handle will be made to do so.
    return nullptr;
  }
  if (!description.ok()) return Raise(description.status());
  return Py_BuildValue("NN", Wrap({.host = owner->host, .key = key}), FromBytes(*description));
}

PyObject* Start(PyObject* /*module*/, PyObject* arguments) {
  Handle* owner = nullptr;
  const char* method = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&s", ToHandle, &owner, &method)) return nullptr;
  Handle handle{.host = owner->host, .loan = owner->loan};
  std::shared_ptr<const Loan> borrowed;
  if (owner->loan != nullptr) {
    const auto returned = std::make_shared<std::promise<void>>();
    handle.returned = returned->get_future();
    borrowed.reset(owner->loan.get(), [returned](const Loan*) { returned->set_value(); });
  }
  auto call = UnlessOutOfMemory([&] { return owner->host->Start(method, std::move(borrowed)); });
  if (!call.ok()) return Raise(call.status());
  handle.call = *std::move(call);
  return Wrap(std::move(handle));
}

PyObject* Step(PyObject* /*module*/, PyObject* arguments) {
  Handle* handle = nullptr;
  MaybeBytes request;
  if (!PyArg_ParseTuple(arguments, "O&O&", ToHandle, &handle, ToBytes, &request)) return nullptr;
  if (handle->call == nullptr) return Raise(Invalid("that is not a call"));
  const auto event = WithoutGil(
      [&]() -> absl::StatusOr<LocalCall::Event> { return handle->call->Step(request, kPatience); });
  if (!Warn(*handle->host)) return nullptr;
  if (handle->loan != nullptr && !handle->loan->status().ok()) return Raise(handle->loan->status());
  if (!event.ok()) return Raise(event.status());
  if (const auto* reply = std::get_if<std::string>(&*event)) return FromBytes(*reply);
  if (const auto* end = std::get_if<absl::Status>(&*event)) {
    return end->ok() ? Py_NewRef(Py_None) : Raise(*end);
  }
  return PyBool_FromLong(std::get<LocalCall::Wait>(*event) == LocalCall::Wait::kForRequest);
}

PyMethodDef functions[] = {{"open", Open, METH_VARARGS}, {"read", Read, METH_VARARGS},
                           {"load", Load, METH_VARARGS}, {"start", Start, METH_VARARGS},
                           {"step", Step, METH_VARARGS}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "understory_engine.native", nullptr, -1,
                          functions};

}  // namespace
}  // namespace understory

PyMODINIT_FUNC PyInit_native() {
  using understory::error_type;
  pthread_atfork(nullptr, nullptr, [] { ++understory::forks; });
  error_type = PyErr_NewException("understory_engine.native.Error", nullptr, nullptr);
  PyObject* module = PyModule_Create(&understory::definition);
  if (module != nullptr && (PyModule_AddObjectRef(module, "Error", error_type) != 0 ||
                            PyModule_AddFunctions(module, understory::device_functions) != 0 ||
                            PyModule_AddFunctions(module, understory::file_functions) != 0)) {
    return nullptr;
  }
  return module;
}
