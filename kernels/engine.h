// The interface through which the server runs a model, on the CPU or on a GPU.
//
// A Device loads a Plan and returns an Engine. Engine::Run divides the rows into *passes* of at
// most Capacity() rows, and takes each pass through three stages: Encode, Score and Finish.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/fit/counter.h"
#include "kernels/plan/fault.h"
#include "kernels/plan/task.h"
#include "models/base/mutex.h"
#include "models/batch/loan.h"
#include "models/batch/rows.h"

namespace understory {

struct Explainer;
struct Plan;

// A callback that long work calls at short intervals. The work stops if it returns false. The
// callback may run other work on the same thread before it returns.
using Pause = absl::FunctionRef<bool()>;

// A thread keeps this much working memory for good. It keeps more only until it calls
// Device::release_memory.
inline constexpr int64_t kKeptWorkingBytes = 2 << 20;

// A zeroed array whose storage can be moved into a reply without a copy.
template <typename T>
class WireArray {
 public:
  explicit WireArray(int64_t size) : bytes_(size * sizeof(T), '\0') {}

  T* data() { return reinterpret_cast<T*>(bytes_.data()); }
  std::span<const T> span() const {
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  void Shrink(int64_t size) { bytes_.resize(size * sizeof(T)); }
  std::string Release() && { return std::move(bytes_); }

 private:
  std::string bytes_;
};

struct ColumnCounts {
  bool operator==(const ColumnCounts&) const = default;

  void Note(Problem problem) {
    missing += problem == Problem::kMissing;
    unseen += problem == Problem::kUnseen;
  }

  int64_t missing = 0;
  int64_t unseen = 0;
};

// Where the time went between a job's submission and its end.
struct Timing {
  std::chrono::nanoseconds queue{};
  std::chrono::nanoseconds transfer{};  // Copying to a GPU and back.
  std::chrono::nanoseconds compute{};   // All that is neither queue nor transfer.
  bool on_gpu = false;
};

// The arrays that receive a task's answers, each to be filled once. Arrays that the task does not
// produce are empty. Several threads may fill different rows at once.
struct Results {
  // With `kept`, the answers stay on the GPU, and only the faults, flags and counts come here.
  Results(const Shape& shape, Task task, int64_t rows, KeptAnswers kept = {});

  // Both are safe to call concurrently.
  void AddCounts(uint32_t column, ColumnCounts more);
  void AddTransfer(std::chrono::nanoseconds time);

  KeptAnswers kept;
  WireArray<double> features;      // [row][feature]
  WireArray<double> margins;       // [row][output]
  WireArray<double> predictions;   // [row][output]
  WireArray<float> contributions;  // [row][output][contributor]
  WireArray<float> pairs;          // [row][cell of the PairPlan]
  std::vector<Fault> faults;       // [row]. The other answers of a row with a fault mean nothing.
  std::vector<Problem> flags;      // [row][column that has a Policy::kFlag rule]
  std::map<uint32_t, ColumnCounts> counts;  // By column, where there is anything to count.
  Timing timing;  // An engine fills in the transfer, and its scheduler the rest.

 private:
  // Guards `counts` and `timing` while engines fill them. They are read later without the lock.
  std::unique_ptr<Mutex> mutex_ = std::make_unique<Mutex>();
};

// Rows [first, first + count) of `rows`, whose answers go to `results` from row `at` on.
struct Part {
  Part Subpart(int64_t skip, int64_t take) const {
    return {rows, first + skip, take, results, at + skip};
  }

  const Rows* rows = nullptr;
  int64_t first = 0;
  int64_t count = 0;
  Results* results = nullptr;
  int64_t at = 0;
};

// Merges and cuts the parts into runs of `capacity` rows, and calls `run` on each until it fails.
absl::Status ForEachPass(std::span<const Part> parts, int64_t capacity,
                         absl::FunctionRef<absl::Status(std::span<const Part>, int64_t rows)> run);

// One model on one device. As loaded, it gives path-dependent contributions in Plan::layout.
class Engine {
 public:
  virtual ~Engine() = default;

  // Does the work for all parts, which may come from different requests, merging and cutting them
  // into passes. Bad rows are reported as faults; an error means that the device failed, or is
  // CANCELLED if `pause` said to stop. Keeps no reference to the parts. Safe to call concurrently.
  absl::Status Run(Work work, std::span<const Part> parts, Pause pause = [] { return true; }) const;
  absl::StatusOr<Results> Run(Work work, const Rows& rows) const;

  // Returns an engine for the same model that explains as `explainer` says. It shares memory with
  // this one, and may outlive it. If the unit needs targets, every row must have them.
  virtual absl::StatusOr<std::unique_ptr<Engine>> With(const Explainer& explainer) const = 0;

  virtual Shape shape() const = 0;

  // The host memory that the engine holds besides its plan's. Engines made by With share it.
  virtual int64_t HostBytes() const { return 0; }

  // The host memory that a thread needs to run this work.
  virtual int64_t WorkingBytes(Work /*work*/) const { return 0; }

  // The most rows in one pass.
  virtual int64_t Capacity(Work work) const = 0;

 protected:
  static absl::Status Interrupted() { return absl::CancelledError("the call was cancelled"); }

  // The buffers of one pass, and its three stages.
  class Stages {
   public:
    // Runs the preprocessing over the parts' columns, leaving one tile of features.
    virtual absl::Status Encode(std::span<const Part> parts) = 0;
    // Runs the trees over the tile.
    virtual absl::Status Score(Pause pause) = 0;
    // Applies the link, sums the contributions, and writes the results. Takes Encode's parts.
    virtual absl::Status Finish(std::span<const Part> parts) = 0;

   protected:
    ~Stages() = default;
  };

  // Calls `use` with stages that no other thread is using, for any passes over `rows` rows.
  virtual absl::Status WithStages(Work work, int64_t rows,
                                  absl::FunctionRef<absl::Status(Stages&)> use) const = 0;
};

// The CPU or a GPU, as a factory of engines and of counters.
struct Device {
  std::string name;
  int streams = 0;  // How many passes it can have in flight, or 0 for one on each thread.
  std::function<absl::StatusOr<std::unique_ptr<Engine>>(const std::shared_ptr<const Plan>&)> load;
  std::function<absl::StatusOr<std::unique_ptr<Counter>>()> open_counter;  // For one fit.
  // Frees what is kept between runs: the calling thread's working memory, or a GPU's buffers.
  std::function<void()> release_memory = [] {};
  const GpuMemory* memory = nullptr;  // Null for the CPU.
};

}  // namespace understory
