// One Predict or Explain call, unary or streaming, apart from how its messages travel.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/repository/repository.h"
#include "server/rpc/query.h"
#include "server/rpc/replies.h"
#include "server/scheduler/scheduler.h"
#include "server/telemetry/metrics.h"

namespace understory {

// What calls need from the server, all of which outlives them.
struct Backend {
  const Repository& repository;
  Scheduler& cpu_scheduler;
  Scheduler& gpu_scheduler;
  Metrics& metrics;
};

// Cancel may be called at any time; the other methods by one thread at a time.
class Call {
 public:
  using Parse = absl::FunctionRef<bool(google::protobuf::Message&)>;
  using Done = absl::AnyInvocable<void(absl::StatusOr<Replies>) &&>;

  // `method` is a literal.
  Call(const Backend& backend, Task task, std::string_view method)
      : backend_(backend), task_(task), method_(method) {}

  // Reads and checks the next request. The first one pins the model for those that follow.
  absl::StatusOr<std::shared_ptr<const Query>> Accept(Parse parse);

  // Schedules some of a query's rows, no more than RowsInReply allows. The call must live until
  // `done`, which may run on another thread.
  void Start(std::shared_ptr<const Query> query, int64_t first, int64_t count, Done done);

  void Cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }

  // Records the call in the metrics.
  void End(const absl::Status& status) const;

 private:
  template <typename Request>
  absl::StatusOr<std::shared_ptr<const Query>> AcceptAs(Parse parse);
  absl::Status PinModel(const std::string& name);

  const Backend backend_;
  const Task task_;
  const std::string_view method_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<bool> cancelled_ = false;
  std::shared_ptr<const ServedModel> model_;
  int64_t rows_accepted_ = 0;
};

}  // namespace understory
