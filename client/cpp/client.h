// The C++ client.
//
//   const Client client = Client::Connect("localhost:50051").value();
//   v1::ExplainRequest request;
//   request.set_model("credit");
//   AddColumn(*request.mutable_batch(), "age", std::vector<float>{39, 50});
//   absl::StatusOr<v1::ExplainResponse> reply = client.Explain(request);
//   std::span<const float> phi = View<float>(reply->batch().contributions());
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/connection.h"
#include "models/batch/builder.h"
#include "models/batch/row_error.h"
#include "understory/v1/inference.pb.h"
#include "understory/v1/models.pb.h"
#include "understory/v1/training.pb.h"

namespace understory {

// Cheap to copy, and safe to use concurrently. Errors carry the server's code and message and, for
// RowError::Of, the row, column and kind.
class Client {
 public:
  // Fills in the next request, or returns false if there is none.
  template <typename Request>
  using Source = absl::FunctionRef<absl::StatusOr<bool>(Request&)>;
  template <typename Reply>
  using Sink = absl::FunctionRef<absl::Status(const Reply&)>;

  // See Connection::Open.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        const ConnectOptions& options = {});
  explicit Client(Connection connection) : connection_(std::move(connection)) {}

  const Connection& connection() const { return connection_; }

  // A client whose calls fail with DEADLINE_EXCEEDED after this long.
  Client WithTimeout(absl::Duration timeout) const;

  // A client whose streams take over from a broken one. Their first request starts at row
  // `first_row` of the whole, and is answered from row `resume_row` on.
  Client Resuming(int64_t first_row, int64_t resume_row) const;

  // Asks gRPC's health service about "liveness" or "readiness".
  absl::StatusOr<bool> IsServing(std::string_view service) const;

  absl::StatusOr<v1::ListModelsResponse> ListModels() const;
  absl::StatusOr<v1::GetModelResponse> GetModel(std::string_view model) const;
  absl::StatusOr<v1::LoadModelResponse> LoadModel(std::string_view model) const;
  absl::StatusOr<v1::UnloadModelResponse> UnloadModel(std::string_view model) const;
  absl::StatusOr<v1::PredictResponse> Predict(const v1::PredictRequest& request) const;
  absl::StatusOr<v1::ExplainResponse> Explain(const v1::ExplainRequest& request) const;
  absl::StatusOr<v1::WhatIfResponse> WhatIf(const v1::WhatIfRequest& request) const;
  absl::StatusOr<v1::RecourseResponse> Recourse(const v1::RecourseRequest& request) const;
  absl::StatusOr<v1::TransformResponse> Transform(const v1::TransformRequest& request) const;

  // The source runs on a thread of its own while the sink runs on the caller's. If the source
  // fails, the replies to what it had sent are still delivered. If the sink fails, the call is
  // cancelled.
  absl::Status PredictStream(Source<v1::PredictRequest> source,
                             Sink<v1::PredictResponse> sink) const;
  absl::Status ExplainStream(Source<v1::ExplainRequest> source,
                             Sink<v1::ExplainResponse> sink) const;
  absl::Status WhatIfStream(Source<v1::WhatIfRequest> source, Sink<v1::WhatIfResponse> sink) const;
  absl::Status RecourseStream(Source<v1::RecourseRequest> source,
                              Sink<v1::RecourseResponse> sink) const;
  absl::Status Compare(Source<v1::CompareRequest> source, Sink<v1::CompareResponse> sink) const;
  absl::Status TransformStream(Source<v1::TransformRequest> source,
                               Sink<v1::TransformResponse> sink) const;

  // If the source fails, the call is cancelled, since an answer for some of the rows would mislead.
  absl::StatusOr<v1::SummarizeResponse> Summarize(Source<v1::SummarizeRequest> source) const;
  absl::StatusOr<v1::FitResponse> Fit(Source<v1::FitRequest> source) const;

 private:
  Connection connection_;
  absl::Duration timeout_ = absl::InfiniteDuration();
};

}  // namespace understory
