#include "client/cpp/client.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/sync_stream.h>

#include <thread>

#include "absl/time/clock.h"
#include "google/protobuf/wrappers.pb.h"
#include "models/base/status.h"

namespace understory {
namespace {

using Message = google::protobuf::MessageLite;
using Rpc = grpc::internal::RpcMethod;

absl::Status FromGrpc(const grpc::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return WithErrorDetails(
      {static_cast<absl::StatusCode>(status.error_code()), status.error_message()},
      status.error_details());
}

void Prepare(const Connection& connection, absl::Duration timeout, grpc::ClientContext& context) {
  connection.AddHeaders(context);
  if (timeout != absl::InfiniteDuration()) {
    context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  }
}

template <typename Request>
Request RequestAbout(std::string_view model) {
  Request request;
  request.set_model(model);
  return request;
}

// These three make their calls as generated stubs would, but need no code for each method.
template <typename Reply>
absl::StatusOr<Reply> CallUnary(const Connection& connection, absl::Duration timeout,
                                const char* path, const Message& request) {
  grpc::ClientContext context;
  Prepare(connection, timeout, context);
  Reply reply;
  RETURN_IF_ERROR(FromGrpc(grpc::internal::BlockingUnaryCall<Message, Message>(
      connection.channel.get(), {path, Rpc::NORMAL_RPC}, &context, request, &reply)));
  return reply;
}

template <typename Reply, typename Request>
absl::StatusOr<Reply> CallUpload(const Connection& connection, absl::Duration timeout,
                                 const char* path, Client::Source<Request> source) {
  grpc::ClientContext context;
  Prepare(connection, timeout, context);
  Reply reply;
  const std::unique_ptr<grpc::ClientWriter<Message>> stream(
      grpc::internal::ClientWriterFactory<Message>::Create<Message>(
          connection.channel.get(), {path, Rpc::CLIENT_STREAMING}, &context, &reply));
  absl::StatusOr<bool> more = true;
  for (Request request; (more = source(request)).value_or(false) && stream->Write(request);) {
    request.Clear();
  }
  if (more.ok()) {
    stream->WritesDone();
  } else {
    context.TryCancel();
  }
  const absl::Status status = FromGrpc(stream->Finish());
  RETURN_IF_ERROR(more.status());
  RETURN_IF_ERROR(status);
  return reply;
}

template <typename Request, typename Reply>
absl::Status CallStream(const Connection& connection, absl::Duration timeout, const char* path,
                        Client::Source<Request> source, Client::Sink<Reply> sink) {
  grpc::ClientContext context;
  Prepare(connection, timeout, context);
  const std::unique_ptr<grpc::ClientReaderWriter<Message, Message>> stream(
      grpc::internal::ClientReaderWriterFactory<Message, Message>::Create(
          connection.channel.get(), {path, Rpc::BIDI_STREAMING}, &context));
  absl::Status source_status;
  std::thread writer([&] {
    for (Request request;; request.Clear()) {
      const absl::StatusOr<bool> more = source(request);
      source_status = more.status();
      if (!more.value_or(false) || !stream->Write(request)) break;
    }
    stream->WritesDone();
  });
  absl::Status status;
  for (Reply reply; status.ok() && stream->Read(&reply);) status = sink(reply);
  if (!status.ok()) context.TryCancel();
  writer.join();
  // The earliest row's error comes first: the sink's, then the server's, then the source's.
  status.Update(FromGrpc(stream->Finish()));
  status.Update(source_status);
  return status;
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& address, const ConnectOptions& options) {
  ASSIGN_OR_RETURN(Connection connection, Connection::Open(address, options));
  return Client(std::move(connection));
}

Client Client::WithTimeout(absl::Duration timeout) const {
  Client client = *this;
  client.timeout_ = timeout;
  return client;
}

Client Client::Resuming(int64_t first_row, int64_t resume_row) const {
  Client client = *this;
  client.connection_.resume = absl::StrCat(first_row, ",", resume_row);
  return client;
}

absl::StatusOr<bool> Client::IsServing(std::string_view service) const {
  // On the wire, the request is one string and the reply one enumeration, as in these wrappers.
  constexpr int kServing = 1;
  google::protobuf::StringValue request;
  request.set_value(service);
  ASSIGN_OR_RETURN(const auto reply,
                   CallUnary<google::protobuf::Int32Value>(
                       connection_, timeout_, "/grpc.health.v1.Health/Check", request));
  return reply.value() == kServing;
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() const {
  return CallUnary<v1::ListModelsResponse>(
      connection_, timeout_, "/understory.v1.ModelService/ListModels", v1::ListModelsRequest());
}

absl::StatusOr<v1::GetModelResponse> Client::GetModel(std::string_view model) const {
  return CallUnary<v1::GetModelResponse>(connection_, timeout_,
                                         "/understory.v1.ModelService/GetModel",
                                         RequestAbout<v1::GetModelRequest>(model));
}

absl::StatusOr<v1::LoadModelResponse> Client::LoadModel(std::string_view model) const {
  return CallUnary<v1::LoadModelResponse>(connection_, timeout_,
                                          "/understory.v1.ModelService/LoadModel",
                                          RequestAbout<v1::LoadModelRequest>(model));
}

absl::StatusOr<v1::UnloadModelResponse> Client::UnloadModel(std::string_view model) const {
  return CallUnary<v1::UnloadModelResponse>(connection_, timeout_,
                                            "/understory.v1.ModelService/UnloadModel",
                                            RequestAbout<v1::UnloadModelRequest>(model));
}

absl::StatusOr<v1::TransformResponse> Client::Transform(const v1::TransformRequest& request) const {
  return CallUnary<v1::TransformResponse>(connection_, timeout_,
                                          "/understory.v1.PreprocessingService/Transform", request);
}

absl::StatusOr<v1::PredictResponse> Client::Predict(const v1::PredictRequest& request) const {
  return CallUnary<v1::PredictResponse>(connection_, timeout_,
                                        "/understory.v1.InferenceService/Predict", request);
}

absl::StatusOr<v1::ExplainResponse> Client::Explain(const v1::ExplainRequest& request) const {
  return CallUnary<v1::ExplainResponse>(connection_, timeout_,
                                        "/understory.v1.InferenceService/Explain", request);
}

absl::Status Client::PredictStream(Source<v1::PredictRequest> source,
                                   Sink<v1::PredictResponse> sink) const {
  return CallStream(connection_, timeout_, "/understory.v1.InferenceService/PredictStream", source,
                    sink);
}

absl::Status Client::ExplainStream(Source<v1::ExplainRequest> source,
                                   Sink<v1::ExplainResponse> sink) const {
  return CallStream(connection_, timeout_, "/understory.v1.InferenceService/ExplainStream", source,
                    sink);
}

absl::Status Client::TransformStream(Source<v1::TransformRequest> source,
                                     Sink<v1::TransformResponse> sink) const {
  return CallStream(connection_, timeout_, "/understory.v1.PreprocessingService/TransformStream",
                    source, sink);
}

absl::StatusOr<v1::WhatIfResponse> Client::WhatIf(const v1::WhatIfRequest& request) const {
  return CallUnary<v1::WhatIfResponse>(connection_, timeout_,
                                       "/understory.v1.InferenceService/WhatIf", request);
}

absl::Status Client::WhatIfStream(Source<v1::WhatIfRequest> source,
                                  Sink<v1::WhatIfResponse> sink) const {
  return CallStream(connection_, timeout_, "/understory.v1.InferenceService/WhatIfStream", source,
                    sink);
}

absl::StatusOr<v1::RecourseResponse> Client::Recourse(const v1::RecourseRequest& request) const {
  return CallUnary<v1::RecourseResponse>(connection_, timeout_,
                                         "/understory.v1.InferenceService/Recourse", request);
}

absl::Status Client::RecourseStream(Source<v1::RecourseRequest> source,
                                    Sink<v1::RecourseResponse> sink) const {
  return CallStream(connection_, timeout_, "/understory.v1.InferenceService/RecourseStream", source,
                    sink);
}

absl::Status Client::Compare(Source<v1::CompareRequest> source,
                             Sink<v1::CompareResponse> sink) const {
  return CallStream(connection_, timeout_, "/understory.v1.InferenceService/Compare", source, sink);
}

absl::StatusOr<v1::SummarizeResponse> Client::Summarize(Source<v1::SummarizeRequest> source) const {
  return CallUpload<v1::SummarizeResponse>(connection_, timeout_,
                                           "/understory.v1.InferenceService/Summarize", source);
}

absl::StatusOr<v1::FitResponse> Client::Fit(Source<v1::FitRequest> source) const {
  return CallUpload<v1::FitResponse>(connection_, timeout_,
                                     "/understory.v1.PreprocessingService/Fit", source);
}

}  // namespace understory
