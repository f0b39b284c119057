// A Workspace is a CUDA stream with the buffers that one pass needs, used by one thread at a time.
// All models on a GPU share a pool of a few, so that one pass's copies overlap another's kernels.
// The buffers are kept between passes. They grow to suit the largest model, and go when it does.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cuda/pack.h"
#include "kernels/cuda/packer.h"
#include "kernels/cuda/runtime.h"
#include "models/base/mutex.h"

namespace understory::cuda {

struct PassBuffers {
  Budgets budgets;
  Transfer transfer{budgets};  // A pass's rows, and after them its answers.
  // The working arrays of DevicePass.
  Buffer registers{budgets};
  Buffer bins{budgets};
  Buffer partials{budgets};
  Buffer walked{budgets};
  Buffer stacks{budgets};
};

struct Workspace : PassBuffers {
  Stream stream;
  PartPacker part_packer;
};

// Safe to use concurrently.
class WorkspacePool {
 public:
  using Use = absl::FunctionRef<absl::Status(Workspace&)>;

  static absl::StatusOr<std::shared_ptr<WorkspacePool>> Create(int workspaces,
                                                               const Budgets& budgets);

  // Copies the arrays that `pack` adds to a new GPU buffer. It calls `pack` twice; see PackInto.
  absl::StatusOr<Buffer> Upload(absl::FunctionRef<void(Packer&)> pack);

  // Waits for a free workspace and calls `use` with it. If `use` fails, the work that it queued is
  // waited for before the workspace returns to the pool.
  absl::Status WithAny(Use use) { return With(kAny, use); }
  // Calls `use` with each workspace in turn, and stops at the first failure.
  absl::Status WithEach(Use use);

  // Frees the buffers of passes: at once, or as each workspace comes back. The next pass allocates
  // what it needs again.
  void Shrink();
  // Records how much memory one of a model's passes needs.
  void NoteNeed(const void* model, int64_t bytes);
  // Call it when a model is unloaded. It calls Shrink unless another model needs as much.
  void Forget(const void* model);

 private:
  static constexpr int kAny = -1;

  absl::Status With(int wanted, Use use);
  int Borrow(int wanted);
  void GiveBack(int index);

  Budgets budgets_;
  std::vector<Workspace> workspaces_;
  Mutex mutex_;
  std::condition_variable returned_;
  std::vector<int> free_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> must_shrink_ ABSL_GUARDED_BY(mutex_);  // By workspace.
  std::map<const void*, int64_t> needs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace understory::cuda
