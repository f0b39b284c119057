// What the native module's functions share: its handles, its error, and the way to release the GIL.
#pragma once

#define Py_LIMITED_API 0x030B0000  // NOLINT(readability-identifier-naming)
#define PY_SSIZE_T_CLEAN
#include <python3.12/Python.h>

#include <future>

#include "models/base/status.h"
#include "models/batch/row_error.h"
#include "server/local/host.h"

namespace understory {

extern PyMethodDef device_functions[];  // In device_arrays.cc.
extern PyMethodDef file_functions[];    // In row_files.cc.

inline PyObject* error_type = nullptr;
inline int forks = 0;  // How many lie between this process and the one that imported the module.

// For bytes or None. The view lasts as long as the object.
using MaybeBytes = std::optional<std::string_view>;

inline int ToBytes(PyObject* object, MaybeBytes* bytes) {
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (object == Py_None) return 1;
  if (PyBytes_AsStringAndSize(object, &data, &size) != 0) return 0;
  bytes->emplace(data, size);
  return 1;
}

inline PyObject* Raise(const absl::Status& status) {
  const std::string details = ErrorDetails(status, "");
  PyObject* arguments =
      Py_BuildValue("iy#y#", status.raw_code(), status.message().data(),
                    std::ssize(status.message()), details.data(), std::ssize(details));
  if (arguments != nullptr) PyErr_SetObject(error_type, arguments);
  Py_XDECREF(arguments);
  return nullptr;
}

// Runs `work` while other Python threads go on. An exception becomes its status. Python may end the
// thread as it takes the GIL back, which a destructor or a try block would turn into a crash.
template <typename Work>
auto WithoutGil(const Work& work) -> decltype(work()) {
  PyThreadState* const thread = PyEval_SaveThread();
  auto result = [&]() -> decltype(work()) {
    try {
      return UnlessOutOfMemory(work);
    } catch (const std::exception& error) {
      return absl::InternalError(error.what());
    }
  }();
  PyEval_RestoreThread(thread);
  return result;
}

// What a capsule holds, with the way to let go of it.
struct Handle {
  Host* host = nullptr;  // Hosts are never freed, since abandoned work may still be running.
  std::shared_ptr<LocalCall> call;
  std::string key;  // Of a loaded model.
  std::shared_ptr<Loan> loan;
  std::future<void> returned;    // Ready once a call with a loan has stopped reading it.
  std::shared_ptr<char> memory;  // On the GPU.
  int made_after = forks;
};

inline constexpr char kHandleName[] = "understory_engine.native.Handle";

inline int ToHandle(PyObject* capsule, Handle** handle) {
  *handle = static_cast<Handle*>(PyCapsule_GetPointer(capsule, kHandleName));
  return *handle != nullptr;
}

inline PyObject* Wrap(Handle handle) {
  return PyCapsule_New(new Handle(std::move(handle)), kHandleName, [](PyObject* capsule) {
    Handle* held = nullptr;
    // After a fork, any of its locks may belong to a thread that the child does not have.
    if (ToHandle(capsule, &held) == 0 || held->made_after != forks) return;
    if (held->call != nullptr) std::exchange(held->call, nullptr)->Abandon();
    if (held->returned.valid()) held->returned.wait();  // Python may free the arrays next.
    if (!held->key.empty()) held->host->Unload(held->key);
    delete held;
  });
}

}  // namespace understory
