#include "kernels/cuda/workspace.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"

namespace understory::cuda {

absl::StatusOr<std::shared_ptr<WorkspacePool>> WorkspacePool::Create(int workspaces,
                                                                     const Budgets& budgets) {
  auto pool = std::make_shared<WorkspacePool>();
  pool->budgets_ = budgets;
  const MutexLock lock(pool->mutex_);
  pool->must_shrink_.resize(workspaces);
  for (int i = 0; i < workspaces; ++i) {
    ASSIGN_OR_RETURN(pool->workspaces_.emplace_back(Workspace{{budgets}}).stream, Stream::Create());
    pool->free_.push_back(i);
  }
  return pool;
}

// It goes through ordinary memory, since freeing pinned memory would stall the other streams.
absl::StatusOr<Buffer> WorkspacePool::Upload(absl::FunctionRef<void(Packer&)> pack) {
  Packer measure;
  pack(measure);
  Buffer buffer(budgets_);
  RETURN_IF_ERROR(buffer.Reserve(measure.size()));
  std::string bytes(measure.size(), '\0');
  Packer packer(bytes.data(), buffer.data());
  pack(packer);
  RETURN_IF_ERROR(WithAny([&](Workspace& workspace) {
    RETURN_IF_ERROR(workspace.stream.Copy(buffer.data(), bytes.data(), bytes.size()));
    return workspace.stream.Wait();
  }));
  return buffer;
}

absl::Status WorkspacePool::WithEach(Use use) {
  for (int i = 0; i < std::ssize(workspaces_); ++i) RETURN_IF_ERROR(With(i, use));
  return absl::OkStatus();
}

void WorkspacePool::Shrink() {
  std::vector<int> idle;
  {
    const MutexLock lock(mutex_);
    must_shrink_.assign(must_shrink_.size(), true);
    idle.swap(free_);
  }
  for (const int index : idle) GiveBack(index);
}

void WorkspacePool::NoteNeed(const void* model, int64_t bytes) {
  const MutexLock lock(mutex_);
  needs_[model] = std::max(needs_[model], bytes);
}

void WorkspacePool::Forget(const void* model) {
  {
    const MutexLock lock(mutex_);
    const auto own = needs_.extract(model);
    const auto covers = [&](const auto& other) { return other.second >= own.mapped(); };
    if (own.empty() || std::ranges::any_of(needs_, covers)) return;
  }
  Shrink();
}

int WorkspacePool::Borrow(int wanted) {
  const MutexLock lock(mutex_);
  for (;; mutex_.Wait(returned_)) {
    const auto found = wanted == kAny ? free_.begin() : std::ranges::find(free_, wanted);
    if (found == free_.end()) continue;
    const int index = *found;
    free_.erase(found);
    return index;
  }
}

void WorkspacePool::GiveBack(int index) {
  PassBuffers spent{budgets_};  // Freed once the lock is released.
  const MutexLock lock(mutex_);
  if (must_shrink_[index]) std::swap<PassBuffers>(spent, workspaces_[index]);
  must_shrink_[index] = false;
  free_.push_back(index);
  returned_.notify_all();
}

absl::Status WorkspacePool::With(int wanted, Use use) {
  const OnOurGpu chosen;
  const int index = Borrow(wanted);
  const absl::Cleanup give_back = [&] { GiveBack(index); };
  absl::Status status = use(workspaces_[index]);
  if (!status.ok()) workspaces_[index].stream.Abandon();
  return status;
}

}  // namespace understory::cuda
