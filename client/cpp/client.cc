#include "client/cpp/client.h"

#include <grpcpp/grpcpp.h>

#include <thread>

#include "absl/time/clock.h"
#include "models/base/status.h"
#include "understory/v1/inference.grpc.pb.h"
#include "understory/v1/models.grpc.pb.h"

namespace understory {
namespace {

using InferenceStub = v1::InferenceService::Stub;
using ModelStub = v1::ModelService::Stub;

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

void SetTimeout(absl::Duration timeout, grpc::ClientContext& context) {
  if (timeout != absl::InfiniteDuration()) {
    context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  }
}

template <typename Stub, typename Request, typename Reply>
absl::StatusOr<Reply> CallUnary(const std::shared_ptr<grpc::Channel>& channel,
                                absl::Duration timeout,
                                grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Reply*),
                                const Request& request) {
  grpc::ClientContext context;
  SetTimeout(timeout, context);
  Stub stub(channel);
  Reply reply;
  RETURN_IF_ERROR(FromGrpc((stub.*method)(&context, request, &reply)));
  return reply;
}

template <typename Open, typename Request, typename Reply>
absl::Status CallStream(const std::shared_ptr<grpc::Channel>& channel, absl::Duration timeout,
                        Open open, Client::Source<Request> source, Client::Sink<Reply> sink) {
  grpc::ClientContext context;
  SetTimeout(timeout, context);
  InferenceStub stub(channel);
  const auto stream = (stub.*open)(&context);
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

Client Client::Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // A very wide model's description can pass 4 MiB.
  return Client(grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
}

Client Client::WithTimeout(absl::Duration timeout) const {
  Client client = *this;
  client.timeout_ = timeout;
  return client;
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() const {
  return CallUnary(channel_, timeout_, &ModelStub::ListModels, v1::ListModelsRequest());
}

absl::StatusOr<v1::Model> Client::GetModel(std::string_view model) const {
  v1::GetModelRequest request;
  request.set_model(model);
  ASSIGN_OR_RETURN(v1::GetModelResponse reply,
                   CallUnary(channel_, timeout_, &ModelStub::GetModel, request));
  return std::move(*reply.mutable_model());
}

absl::StatusOr<v1::PredictResponse> Client::Predict(const v1::PredictRequest& request) const {
  return CallUnary(channel_, timeout_, &InferenceStub::Predict, request);
}

absl::StatusOr<v1::ExplainResponse> Client::Explain(const v1::ExplainRequest& request) const {
  return CallUnary(channel_, timeout_, &InferenceStub::Explain, request);
}

absl::Status Client::PredictStream(Source<v1::PredictRequest> source,
                                   Sink<v1::PredictResponse> sink) const {
  return CallStream(channel_, timeout_, &InferenceStub::PredictStream, source, sink);
}

absl::Status Client::ExplainStream(Source<v1::ExplainRequest> source,
                                   Sink<v1::ExplainResponse> sink) const {
  return CallStream(channel_, timeout_, &InferenceStub::ExplainStream, source, sink);
}

}  // namespace understory
