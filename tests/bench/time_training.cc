// Times Fit and Transform on one thread, from a request's bytes to the reply's message.
//
//   time_training REPEATS REQUEST...
//
// Each REQUEST is a file that holds a FitRequest, and all are sent REPEATS times. Prints JSON.

#include <chrono>
#include <future>
#include <iostream>

#include "absl/strings/str_format.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/calls/bare_environment.h"
#include "server/calls/call.h"
#include "tests/bench/measure.h"
#include "understory/v1/training.pb.h"

namespace understory {
namespace {

template <typename Result, typename Start>
Result Await(const Start& start) {
  std::promise<Result> promise;
  start([&](Result result) { promise.set_value(std::move(result)); });
  return promise.get_future().get();
}

absl::Status Send(const std::string& bytes, Call& call) {
  const auto parse = [&](google::protobuf::Message& message, Call::MayGrow /*may_grow*/) {
    return Parsed(message.ParseFromString(bytes), message);
  };
  RETURN_IF_ERROR(
      Await<absl::Status>([&](auto done) { call.Accept(std::ssize(bytes), parse, done); }));
  while (call.HasPiece()) {
    RETURN_IF_ERROR(
        Await<absl::StatusOr<Replies>>([&](auto done) { call.StartPiece(done); }).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Replies> SendAll(const std::string& first, const std::vector<std::string>& requests,
                                int64_t repeats, Call& call) {
  RETURN_IF_ERROR(Send(first, call));
  for (size_t i = 0; i < repeats * requests.size(); ++i) {
    RETURN_IF_ERROR(Send(requests[i % requests.size()], call));
  }
  return Await<absl::StatusOr<Replies>>([&](auto done) { call.Conclude(done); });
}

absl::Status Run(const std::vector<std::string>& arguments) {
  const int64_t repeats = arguments.size() < 2 ? 0 : ParseInteger(arguments[0]).value_or(0);
  if (repeats < 1) return Invalid("usage: time_training REPEATS REQUEST...");
  v1::FitRequest options;
  std::vector<std::string> fits;
  std::vector<std::string> transforms;
  for (const std::string& path : std::span(arguments).subspan(1)) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
    v1::FitRequest fit;
    if (!fit.ParseFromString(bytes)) return Invalid(path, ": it is not a FitRequest");
    if (fit.has_options()) options.set_allocated_options(fit.release_options());
    fits.push_back(fit.SerializeAsString());
    v1::TransformRequest transform;
    transform.set_allocated_batch(fit.release_batch());
    transforms.push_back(transform.SerializeAsString());
  }
  const int64_t bytes_before = PeakBytes();

  std::unique_ptr<Call> fit;
  std::unique_ptr<Call> transform;
  const BareEnvironment server(1);
  fit = MakeFitCall({server.env, "Fit"});
  transform = MakeTransformCall({server.env, "Transform"});
  auto start = Clock::now();
  ASSIGN_OR_RETURN(const Replies fitted, SendAll(options.SerializeAsString(), fits, repeats, *fit));
  const double fit_seconds = SecondsSince(start);

  v1::TransformRequest state;
  *state.mutable_preprocessing() =
      dynamic_cast<const v1::FitResponse&>(*fitted.messages[0]).preprocessing();
  start = Clock::now();
  RETURN_IF_ERROR(SendAll(state.SerializeAsString(), transforms, repeats, *transform).status());
  std::cout << absl::StrFormat(R"({"fit": %g, "transform": %g, "working_bytes": %d})", fit_seconds,
                               SecondsSince(start), PeakBytes() - bytes_before)
            << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace understory

int main(int argc, char** argv) {
  const absl::Status status = understory::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
