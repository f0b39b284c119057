#include "kernels/cuda/cuda.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/pack.h"
#include "kernels/cuda/workspace.h"
#include "kernels/plan/explainer.h"

namespace understory::cuda {
namespace {

// What to set aside at load for each cell that a row sends. Longer text grows the buffer once.
constexpr int64_t kExpectedCellBytes = 24;

int64_t PitchOf(int64_t rows) {
  return (rows + kPitchMultiple - 1) / kPitchMultiple * kPitchMultiple;
}

// The offsets at which the sections of a pass's Transfer end. The counts are uploaded as zeros with
// the rows, and downloaded with the answers.
struct Extents {
  size_t rows;
  size_t counts;
  size_t problems;
  size_t answers;
};

Extents PackAnswers(DevicePass& pass, Packer& packer) {
  const Shape& shape = pass.shape;
  const int64_t scored = pass.task == Task::kTransform ? 0 : pass.rows;
  const int64_t explained = pass.task == Task::kExplain ? pass.rows : 0;
  Extents ends{packer.size()};
  pass.counts = packer.Skip<uint32_t>(2 * pass.part_count * pass.steps.reads);
  ends.counts = packer.size();
  pass.faults = packer.Skip<Fault>(pass.rows);
  pass.flags = packer.Skip<Problem>(pass.rows * shape.flags);
  ends.problems = packer.size();
  pass.features = packer.Skip<double>((pass.rows - scored) * shape.features);
  pass.margins = packer.Skip<double>(scored * shape.outputs);
  pass.pairs = packer.Skip<float>(explained * shape.pairs);
  pass.contributions = packer.Skip<float>(explained * shape.outputs * shape.contributors);
  ends.answers = packer.size();
  pass.predictions = packer.Skip<double>(scored * shape.outputs);
  return ends;
}

struct ResidentBackground {
  std::shared_ptr<const Background> source;
  Buffer memory;
  BackgroundView view;
};

// One plan on the GPU, which all the engines made from it share.
struct ResidentPlan {
  ~ResidentPlan() { workspaces->Forget(this); }

  const DeviceSteps& StepsFor(Task task) const {
    return task == Task::kTransform ? transforming : scoring;
  }

  // Uploads a background, unless another of the plan's engines has.
  absl::StatusOr<std::shared_ptr<const ResidentBackground>> Share(
      const std::shared_ptr<const Background>& source) {
    const MutexLock lock(mutex);
    std::erase_if(backgrounds, [](const auto& entry) { return entry.second.expired(); });
    if (auto found = backgrounds[source.get()].lock()) return found;
    auto background = std::make_shared<ResidentBackground>(source);
    ASSIGN_OR_RETURN(background->memory, workspaces->Upload([&](Packer& packer) {
      background->view = source->View(packer.Placer());
    }));
    backgrounds[source.get()] = background;
    return background;
  }

  std::shared_ptr<const Plan> plan;
  std::shared_ptr<WorkspacePool> workspaces;
  Options options;
  Buffer memory;
  DevicePlan device{};
  DeviceSteps transforming{};
  DeviceSteps scoring{};
  Mutex mutex;
  std::map<const Background*, std::weak_ptr<const ResidentBackground>> backgrounds
      ABSL_GUARDED_BY(mutex);
};

class CudaEngine final : public Engine {
 public:
  static absl::StatusOr<std::unique_ptr<CudaEngine>> Create(
      const std::shared_ptr<ResidentPlan>& resident, const Explainer& explainer) {
    auto engine = std::make_unique<CudaEngine>(resident, explainer);
    DeviceExplainer& device = engine->device_;
    ASSIGN_OR_RETURN(engine->memory_, resident->workspaces->Upload([&](Packer& packer) {
      device = PackExplainer(explainer, engine->shape(), packer);
    }));
    if (explainer.background != nullptr) {
      ASSIGN_OR_RETURN(engine->background_, resident->Share(explainer.background));
      device.background = engine->background_->view;
    }
    return engine;
  }

  CudaEngine(std::shared_ptr<ResidentPlan> resident, Explainer explainer)
      : resident_(std::move(resident)), plan_(*resident_->plan), explainer_(std::move(explainer)) {}

  // Grows every workspace to suit the plan, so that plain requests allocate nothing.
  absl::Status GrowWorkspaces() const {
    return resident_->workspaces->WithEach([&](Workspace& workspace) {
      RETURN_IF_ERROR(Reserve({Task::kTransform}, workspace));
      RETURN_IF_ERROR(Reserve({Task::kPredict}, workspace));
      return plan_.unexplainable.empty() ? Reserve({Task::kExplain}, workspace) : absl::OkStatus();
    });
  }

  Shape shape() const override { return explainer_.ShapeFor(plan_); }

  int64_t Capacity(Work work) const override {
    const int64_t pinned = InputBytes(work.task, 1) + OutputBytes(work, 1);
    int64_t bytes = pinned;
    for (const auto& [buffer, each] : RowBytes(work.task)) bytes += each;
    const Options& options = resident_->options;
    int64_t rows = options.pass_bytes / bytes;
    if (options.pinned_budget != nullptr) {
      // Passes may take a quarter of the budget, and half of that is left for outgrown buffers.
      rows = std::min(rows, options.pinned_budget->limit() / 4 / 2 / options.streams / pinned);
    }
    rows = std::clamp<int64_t>(rows, 1, options.most_rows);
    return rows < kPitchMultiple ? rows : rows / kPitchMultiple * kPitchMultiple;
  }

  absl::StatusOr<std::unique_ptr<Engine>> With(const Explainer& explainer) const override {
    return Create(resident_, explainer);
  }

 private:
  class WorkspaceStages final : public Stages {
   public:
    WorkspaceStages(const CudaEngine& engine, Work work, Workspace& workspace)
        : plan_(engine.resident_->device),
          options_(engine.resident_->options),
          capacity_(engine.Capacity(work)),
          reads_(engine.plan_.StepsFor(work.task).steps.data(),
                 engine.resident_->StepsFor(work.task).reads),
          workspace_(workspace),
          stream_(workspace.stream),
          transfer_(workspace.transfer),
          pass_{.task = work.task,
                .shape = engine.shape(),
                .steps = engine.resident_->StepsFor(work.task),
                .explainer = engine.device_,
                .registers = workspace.registers.data<double>(),
                .bins = workspace.bins.data<int8_t>(),
                .partials = workspace.partials.data<float>(),
                .walked = workspace.walked.data<double>(),
                .stacks = workspace.stacks.data<Points>()} {}

    absl::Status Encode(std::span<const Part> parts) override {
      pass_.rows = 0;
      for (const Part& part : parts) pass_.rows += part.count;
      if (is_path_dependent()) {
        grid_ = ExplainGrid(plan_, pass_.rows, PitchOf(capacity_), options_.explain_warps);
      }
      pass_.pitch = PitchOf(pass_.rows * grid_.helpers);
      pass_.part_count = std::ssize(parts);
      RETURN_IF_ERROR(PackInto(workspace_.transfer, [&](Packer& packer) {
        pass_.parts = workspace_.part_packer.Pack(reads_, parts, packer);
        ends_ = PackAnswers(pass_, packer);
      }));
      std::fill(transfer_.pinned() + ends_.rows, transfer_.pinned() + ends_.counts, 0);
      RETURN_IF_ERROR(stream_.Mark(Stream::Moment::kUploading));
      RETURN_IF_ERROR(stream_.Copy(transfer_.device(), transfer_.pinned(), ends_.counts));
      RETURN_IF_ERROR(stream_.Mark(Stream::Moment::kUploaded));
      return LaunchEncode(stream_, plan_, pass_);
    }

    absl::Status Score(Pause /*pause*/) override {
      RETURN_IF_ERROR(LaunchMargins(stream_, plan_, pass_));
      if (pass_.task != Task::kExplain) return absl::OkStatus();
      RETURN_IF_ERROR(LaunchPairs(stream_, plan_, pass_));
      return is_path_dependent() ? LaunchExplain(stream_, grid_, plan_, pass_)
                                 : LaunchIntervene(stream_, plan_, pass_);
    }

    absl::Status Finish(std::span<const Part> parts) override {
      const bool direct =
          std::cmp_greater_equal((ends_.answers - ends_.problems) / parts.size(),
                                 options_.direct_bytes) ||
          std::ranges::any_of(parts, [](const Part& part) { return bool{part.results->kept}; });
      RETURN_IF_ERROR(LaunchFinish(stream_, pass_));
      RETURN_IF_ERROR(stream_.Mark(Stream::Moment::kDownloading));
      RETURN_IF_ERROR(stream_.Copy(transfer_.pinned() + ends_.rows, transfer_.device() + ends_.rows,
                                   (direct ? ends_.problems : ends_.answers) - ends_.rows));
      if (direct) RETURN_IF_ERROR(CopyAnswers(parts, true));
      RETURN_IF_ERROR(stream_.Wait());
      if (!direct) RETURN_IF_ERROR(CopyAnswers(parts, false));
      ASSIGN_OR_RETURN(const std::chrono::nanoseconds copying, stream_.CopyTime());
      const uint32_t* counts = transfer_.OnHost(pass_.counts);
      for (int64_t first = 0; const Part& part : parts) {
        FinishOnHost(part, std::exchange(first, first + part.count));
        part.results->AddTransfer(copying);
        for (const Step& step : reads_) {
          part.results->AddCounts(step.input, {counts[0], counts[1]});
          counts += 2;
        }
      }
      return absl::OkStatus();
    }

   private:
    bool is_path_dependent() const {
      return pass_.task == Task::kExplain && pass_.explainer.background.rows == 0;
    }

    // Queues copies from the device if it is `direct`, and otherwise makes them from pinned memory.
    absl::Status CopyAnswers(std::span<const Part> parts, bool direct) const {
      const Shape& shape = pass_.shape;
      absl::Status status;
      for (int64_t first = 0; const Part& part : parts) {
        Results& results = *part.results;
        const KeptAnswers& kept = results.kept;
        const auto copy = [&]<typename T>(T* from, int64_t width, WireArray<T>& own, T* on_device) {
          T* to = (kept ? on_device + kept.first_row * width : own.data()) + part.at * width;
          if (!direct) std::copy_n(transfer_.OnHost(from) + first * width, part.count * width, to);
          if (direct) {
            status.Update(stream_.Copy(to, from + first * width, part.count * width * sizeof(T)));
          }
        };
        if (pass_.task == Task::kTransform) {
          copy(pass_.features, shape.features, results.features, kept.features);
        } else {
          copy(pass_.margins, shape.outputs, results.margins, kept.margins);
          if (kept) copy(pass_.predictions, shape.outputs, results.predictions, kept.predictions);
        }
        if (pass_.task == Task::kExplain) {
          copy(pass_.contributions, shape.outputs * shape.contributors, results.contributions,
               kept.contributions);
          if (!kept) copy(pass_.pairs, shape.pairs, results.pairs, {});
        }
        first += part.count;
      }
      return status;
    }

    void FinishOnHost(const Part& part, int64_t first) const {
      Results& results = *part.results;
      const auto [contributors, features, outputs, flags, pairs] = pass_.shape;
      std::copy_n(transfer_.OnHost(pass_.faults) + first, part.count, &results.faults[part.at]);
      std::copy_n(transfer_.OnHost(pass_.flags) + first * flags, part.count * flags,
                  results.flags.data() + part.at * flags);
      if (pass_.task == Task::kTransform || results.kept) return;
      for (int64_t row = part.at; row < part.at + part.count; ++row) {
        ApplyLink(plan_.link, outputs, results.margins.data() + row * outputs,
                  results.predictions.data() + row * outputs);
      }
    }

    const DevicePlan& plan_;
    const Options& options_;
    const int64_t capacity_;
    const std::span<const Step> reads_;
    Workspace& workspace_;
    Stream& stream_;
    const Transfer& transfer_;
    DevicePass pass_;
    Grid grid_;  // The SHAP kernel's.
    Extents ends_{};
  };

  // A workspace's working arrays, and the bytes that one row takes in each.
  std::array<std::pair<Buffer Workspace::*, int64_t>, 5> RowBytes(Task task) const {
    const int64_t slices = task == Task::kExplain ? std::ssize(plan_.slices) : 0;
    const int64_t partials = task == Task::kExplain ? explainer_.PartialsFor(plan_) : 0;
    const bool walks = explainer_.background != nullptr;
    return {{{&Workspace::registers, std::ssize(plan_.StepsFor(task).steps) * 8},
             {&Workspace::bins, std::ssize(plan_.binning.slots)},
             {&Workspace::partials, partials * 4},
             {&Workspace::walked, walks ? partials * 8 : 0},
             {&Workspace::stacks, walks ? 0 : slices * StackBytes(resident_->device.tours)}}};
  }

  int64_t InputBytes(Task task, int64_t rows) const {
    return resident_->StepsFor(task).reads * kExpectedCellBytes * rows;
  }

  int64_t OutputBytes(Work work, int64_t rows) const {
    DevicePass pass{.task = work.task,
                    .shape = shape(),
                    .steps = resident_->StepsFor(work.task),
                    .rows = rows,
                    .part_count = 1};
    Packer measure;
    PackAnswers(pass, measure);
    return measure.size();
  }

  absl::Status Reserve(Work work, Workspace& workspace) const {
    const int64_t rows = Capacity(work);
    const int64_t transferred = InputBytes(work.task, rows) + OutputBytes(work, rows);
    int64_t need = transferred;
    for (const auto& [buffer, each] : RowBytes(work.task)) need += each * rows;
    resident_->workspaces->NoteNeed(resident_.get(), need);
    for (const auto& [buffer, each] : RowBytes(work.task)) {
      if (each * kPitchMultiple > 4 * resident_->options.pass_bytes) {
        return absl::ResourceExhaustedError("the model's smallest pass needs too much GPU memory");
      }
      RETURN_IF_ERROR((workspace.*buffer).Reserve(std::max<int64_t>(each, 1) * PitchOf(rows)));
    }
    return workspace.transfer.Reserve(transferred);
  }

  absl::Status WithStages(Work work, int64_t /*rows*/,
                          absl::FunctionRef<absl::Status(Stages&)> use) const override {
    return resident_->workspaces->WithAny([&](Workspace& workspace) {
      RETURN_IF_ERROR(Reserve(work, workspace));
      WorkspaceStages stages(*this, work, workspace);
      return use(stages);
    });
  }

  const std::shared_ptr<ResidentPlan> resident_;
  const Plan& plan_;
  const Explainer explainer_;
  Buffer memory_;
  std::shared_ptr<const ResidentBackground> background_;
  DeviceExplainer device_{};
};

absl::StatusOr<std::unique_ptr<Engine>> Load(const std::shared_ptr<const Plan>& plan,
                                             const std::shared_ptr<WorkspacePool>& workspaces,
                                             const Options& options) {
  const auto resident = std::make_shared<ResidentPlan>(plan, workspaces, options);
  const Tours tours(*plan);
  ASSIGN_OR_RETURN(resident->memory, workspaces->Upload([&](Packer& packer) {
    resident->transforming = PackSteps(plan->transforming, packer);
    resident->scoring = PackSteps(plan->scoring, packer);
    resident->device = PackPlan(*plan, tours, packer);
  }));
  ASSIGN_OR_RETURN(std::unique_ptr<CudaEngine> engine,
                   CudaEngine::Create(resident, {plan->layout}));
  RETURN_IF_ERROR(engine->GrowWorkspaces());
  return engine;
}

}  // namespace

absl::StatusOr<Device> OpenDevice(const Options& options) {
  ASSIGN_OR_RETURN(const std::string name, FindGpu());
  const Budgets budgets{options.budget, options.pinned_budget};
  ASSIGN_OR_RETURN(const std::shared_ptr<WorkspacePool> workspaces,
                   WorkspacePool::Create(options.streams, budgets));
  RETURN_IF_ERROR(workspaces->WithAny([](Workspace& workspace) {
    RETURN_IF_ERROR(LaunchNothing(workspace.stream));
    return workspace.stream.Wait();
  }));
  return Device{
      .name = absl::StrCat("cuda (", name, ")"),
      .streams = options.streams,
      .load =
          [=](const std::shared_ptr<const Plan>& plan) { return Load(plan, workspaces, options); },
      .open_counter = [=] { return MakeCounter(budgets); },
      .release_memory = [=] { workspaces->Shrink(); },
      .memory = MemoryForLoans()};
}

}  // namespace understory::cuda
