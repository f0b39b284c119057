#include "kernels/cuda/workspace.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"

namespace understory::cuda {

absl::StatusOr<std::shared_ptr<WorkspacePool>> WorkspacePool::Create(int workspaces,
                                                                     const Budgets& budgets) {
  constexpr size_t kScratchBytes = 64 << 10;
  auto pool = std::make_shared<WorkspacePool>();
  for (int i = 0; i < workspaces; ++i) {
    Workspace& workspace = pool->workspaces_.emplace_back(Workspace{budgets});
    ASSIGN_OR_RETURN(workspace.stream, Stream::Create());
    RETURN_IF_ERROR(workspace.scratch.Reserve(kScratchBytes));
    pool->GiveBack(i);
  }
  return pool;
}

absl::StatusOr<Buffer> WorkspacePool::Upload(absl::FunctionRef<void(Packer&)> pack) {
  Transfer transfer(workspaces_[0].budgets);
  ASSIGN_OR_RETURN(const size_t bytes, PackInto(transfer, pack));
  RETURN_IF_ERROR(WithAny([&](Workspace& workspace) {
    if (bytes == 0) return absl::OkStatus();
    RETURN_IF_ERROR(workspace.stream.ToDevice(transfer.device(), transfer.pinned(), bytes));
    return workspace.stream.Wait();
  }));
  return std::move(transfer).KeepDevice();
}

absl::Status WorkspacePool::WithEach(Use use) {
  for (int i = 0; i < std::ssize(workspaces_); ++i) RETURN_IF_ERROR(With(i, use));
  return absl::OkStatus();
}

void WorkspacePool::Shrink() {
  const auto shrink = [](Workspace& own) {
    for (Transfer* each : {&own.input, &own.output}) *each = Transfer(own.budgets);
    for (Buffer* each :
         {&own.registers, &own.bins, &own.slice_sums, &own.partials, &own.walked, &own.stacks}) {
      *each = Buffer(own.budgets);
    }
    return absl::OkStatus();
  };
  WithEach(shrink).IgnoreError();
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
  const MutexLock lock(mutex_);
  free_.push_back(index);
  returned_.notify_all();
}

absl::Status WorkspacePool::With(int wanted, Use use) {
  const int index = Borrow(wanted);
  const absl::Cleanup give_back = [&] { GiveBack(index); };
  absl::Status status = use(workspaces_[index]);
  if (!status.ok()) workspaces_[index].stream.Abandon();
  return status;
}

}  // namespace understory::cuda
