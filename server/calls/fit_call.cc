// The call Fit. Its work runs on a thread that gives way to all others.

#include "kernels/fit/fitter.h"
#include "models/base/status.h"
#include "server/calls/call.h"
#include "server/devices/fit_counter.h"

namespace understory {
namespace {

class FitCall final : public Call {
 public:
  explicit FitCall(Setting setting)
      : Call(std::move(setting), v1::FitRequest::default_instance()) {}

  bool HasPiece() const override { return waiting_ != nullptr; }
  size_t MostPiecesAtOnce() const override { return 1; }

  void StartPiece(Done done) override {
    RunSlowly(
        env().fitting, 0,
        [this, request = std::move(waiting_)] { return Add(request->as<v1::FitRequest>()); },
        [done = std::move(done)](const absl::Status& status) mutable {
          std::move(done)(status.ok() ? absl::StatusOr<Replies>(Replies()) : status);
        });
  }

  void Conclude(Done done) override {
    RunSlowly(
        env().fitting, 0, [this] { return Finish(); },
        [this, done = std::move(done)](const absl::Status& status) mutable {
          std::move(done)(status.ok() ? absl::StatusOr<Replies>(std::move(replies_)) : status);
        });
  }

 private:
  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) override {
    const absl::Status status = Claim(Admission::Kind::kBulk);
    if (status.ok()) waiting_ = std::move(request);
    std::move(accepted)(status);
  }

  absl::Status Add(const v1::FitRequest& request) {
    if (fitter_ == nullptr) {
      auto counter = std::make_unique<FitCounter>(env().resources.devices);
      RETURN_IF_ERROR(counter->Open());
      counter_ = counter.get();
      fitter_ = std::make_unique<Fitter>(std::move(counter), Reservation(env().fit_memory));
    }
    NotePreparedMemory();
    const absl::Status added = fitter_->Add(request);
    if (absl::IsResourceExhausted(added)) env().FreePreparedMemory();  // For its next try.
    RETURN_IF_ERROR(added);
    env().metrics.RecordRows("", setting().method,
                             int64_t{request.records_size()} + request.batch().rows());
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (fitter_ == nullptr) return Invalid("there are no rows, so there is nothing to fit");
    const std::unique_ptr<Fitter> fitter = std::move(fitter_);
    ASSIGN_OR_RETURN(v1::FitResponse response, std::move(*fitter).Finish());
    response.set_device(counter_->device().name);
    if (response.ByteSizeLong() > INT32_MAX) {
      return absl::OutOfRangeError(
          "the fitted state would pass 2 GiB; raise min_count, or leave out columns of ids");
    }
    replies_.messages.push_back(std::make_unique<v1::FitResponse>(std::move(response)));
    return absl::OkStatus();
  }

  std::shared_ptr<const Request> waiting_;
  std::unique_ptr<Fitter> fitter_;
  const FitCounter* counter_ = nullptr;  // The fitter owns it.
  Replies replies_;
};

}  // namespace

std::unique_ptr<Call> MakeFitCall(Call::Setting setting) {
  return std::make_unique<FitCall>(std::move(setting));
}

}  // namespace understory
