// KServe's V1, and the contracts of MLflow, SageMaker and Vertex AI. They differ in where the rows
// are and in which model they mean. All send a batch to Predict or Explain.
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/http/errors.h"
#include "server/http/predictions.h"
#include "server/http/route.h"
#include "server/http/tables.h"

namespace understory::http {
namespace {

using Pinned = std::shared_ptr<const ServedModel>;

// The release of MLflow whose scoring server these routes were compared with.
constexpr char kMlflowVersion[] = "3.19.0";

constexpr std::pair<std::string_view, TableForm> kRowKeys[] = {
    {"inputs", TableForm::kInstances},
    {"instances", TableForm::kInstances},
    {"dataframe_split", TableForm::kSplit},
    {"dataframe_records", TableForm::kRecords}};

std::set<std::string> ServedNames(const Repository& repository) {
  std::set<std::string> names;
  for (const Pinned& model : repository.PinAll(std::nullopt)) names.insert(model->id().name());
  return names;
}

// For a route that names no model.
absl::StatusOr<Pinned> PinDefaultModel(const Incoming& incoming, const ServerOptions& options) {
  if (const std::string asked = incoming.Query("model"); !asked.empty()) {
    return incoming.Pin(asked);
  }
  if (!options.name.empty()) return incoming.Pin(options.name);
  const std::set<std::string> names = ServedNames(incoming.repository);
  if (names.size() == 1) return incoming.Pin(*names.begin());
  if (names.empty()) return absl::UnavailableError("no model is being served");
  return Invalid("this server has several models; add ?model=NAME, or start it with --name");
}

// What the caller asks for besides its rows.
struct Asked {
  absl::Status Read(const Json* parameters, const ServedModel& model) {
    if (parameters == nullptr) return absl::OkStatus();
    if (!parameters->IsObject()) return Invalid("they must be an object");
    for (const auto& [key, value] : parameters->GetObject()) {
      RETURN_IF_ERROR(At(ReadOne(TextOf(key), value, model), Quote(TextOf(key))));
    }
    return absl::OkStatus();
  }

  absl::Status ReadOne(std::string_view key, const Json& value, const ServedModel& model) {
    if (key == "output") {
      return ReadOutput(value.IsString() ? TextOf(value) : "", model.description());
    }
    if (key != "explain" && key != "reasons") {
      return Invalid("it is unknown; there are output, explain and reasons");
    }
    if (value.IsFalse() || value.IsNull()) return absl::OkStatus();
    explains = true;
    (key == "explain" ? options : reasons) = &value;
    return absl::OkStatus();
  }

  absl::Status ReadOutput(std::string_view name, const v1::Model& model) {
    using enum Signature::Output;
    if (name == "prediction" || name == "margin") {
      wanted.output = name == "margin" ? kMargin : kPrediction;
    } else if ((name == "class" && !model.classes().empty()) ||
               (name == "score" && model.has_points())) {
      wanted.output = name == "class" ? kClass : kScore;
    } else {
      return Invalid("this model gives prediction", model.classes().empty() ? "" : ", class",
                     model.has_points() ? ", score" : "", " or margin");
    }
    return absl::OkStatus();
  }

  absl::Status Fill(v1::ExplainRequest& request, Call::MayGrow may_grow) const {
    if (options != nullptr && !options->IsTrue()) {
      RETURN_IF_ERROR(At(ReadMessage(*options, *request.mutable_options(), may_grow), "explain"));
    }
    if (reasons == nullptr) return absl::OkStatus();
    request.mutable_reasons()->set_count(reasons->IsUint() ? reasons->GetUint() : 0);
    return reasons->IsUint() || reasons->IsTrue()
               ? absl::OkStatus()
               : At(ReadMessage(*reasons, *request.mutable_reasons(), may_grow), "reasons");
  }

  PredictionsWanted wanted;
  bool explains = false;
  const Json* options = nullptr;
  const Json* reasons = nullptr;
};

absl::StatusOr<v1::Batch> ReadJsonRows(Incoming& incoming, const ServedModel& model, Asked& asked) {
  ASSIGN_OR_RETURN(const Json* json, incoming.ParseJson());
  for (const char* key : {"parameters", "params"}) {
    RETURN_IF_ERROR(At(asked.Read(MemberOf(*json, key), model), key));
  }
  const auto is_there = [&](const auto& key) { return MemberOf(*json, key.first) != nullptr; };
  if (std::ranges::count_if(kRowKeys, is_there) != 1) {
    return Invalid(
        "the body needs exactly one of instances, inputs, dataframe_split and dataframe_records");
  }
  const auto [key, form] = *std::ranges::find_if(kRowKeys, is_there);
  return At(BatchOfJson(*MemberOf(*json, key), form, model.scorer().schema(), incoming.claim), key);
}

// It keeps what the parameters point into.
struct Invocation {
  Asked asked;
  std::string attributes;
  rapidjson::Document parsed_attributes;
  std::unique_ptr<v1::Batch> batch;
};

Translation TranslationOf(const Offer& offer, const Pinned& model,
                          const std::shared_ptr<Invocation>& call) {
  const auto fill = [model, call](google::protobuf::Message& message, Call::MayGrow may_grow) {
    const auto put = [&](auto& request) {
      request.set_model(absl::StrCat(model->id().name(), ":", model->id().version()));
      request.set_allocated_batch(call->batch.release());
      return absl::OkStatus();
    };
    if (!call->asked.explains) return put(static_cast<v1::PredictRequest&>(message));
    RETURN_IF_ERROR(call->asked.Fill(static_cast<v1::ExplainRequest&>(message), may_grow));
    return put(static_cast<v1::ExplainRequest&>(message));
  };
  const auto write = [model, wanted = call->asked.wanted](
                         const google::protobuf::Message& reply) -> absl::StatusOr<Reply> {
    const auto* field = reply.GetDescriptor()->FindFieldByName("model");
    if (static_cast<const v1::ModelVersion&>(reply.GetReflection()->GetMessage(reply, field))
            .sha256() != model->id().sha256()) {
      return absl::UnavailableError("the model was replaced during the call; try again");
    }
    return WritePredictions(reply, *model, wanted);
  };
  return {&offer.MethodNamed(call->asked.explains ? "Explain" : "Predict"), fill, write,
          static_cast<int64_t>(call->batch->ByteSizeLong())};
}

// KServe's and Vertex AI's bodies are JSON, whatever their type says.
absl::StatusOr<Translation> ScoreInstances(const Offer& offer, Incoming& incoming, bool explains) {
  ASSIGN_OR_RETURN(const Pinned model, incoming.parts.empty()
                                           ? PinDefaultModel(incoming, offer.options)
                                           : incoming.Pin(incoming.parts[0]));
  const auto call = std::make_shared<Invocation>(
      Asked{{.output = model->signature().output, .lists_explanations = explains}, explains});
  ASSIGN_OR_RETURN(v1::Batch batch, ReadJsonRows(incoming, *model, call->asked));
  call->batch = std::make_unique<v1::Batch>(std::move(batch));
  return TranslationOf(offer, model, call);
}

absl::StatusOr<Translation> Invoke(const Offer& offer, Incoming& incoming) {
  using enum PredictionsWanted::Format;
  const Request& request = incoming.request;
  ASSIGN_OR_RETURN(const Pinned model, PinDefaultModel(incoming, offer.options));
  const std::string accepted =
      MediaTypeOf(request.Header("accept").substr(0, request.Header("accept").find(',')));
  const auto format = accepted == "text/csv"                      ? kCsv
                      : accepted.starts_with("application/jsonl") ? kJsonLines
                                                                  : kJson;
  const auto call = std::make_shared<Invocation>(
      Asked{{model->signature().output, format}},
      std::string(request.Header("x-amzn-sagemaker-custom-attributes")));
  if (call->attributes.starts_with('{')) {  // Callers also use the header for ids of their own.
    RETURN_IF_ERROR(
        At(ParseObject(call->attributes, call->parsed_attributes), "the custom attributes"));
    RETURN_IF_ERROR(
        At(call->asked.Read(&call->parsed_attributes, *model), "the custom attributes"));
  }
  const std::string_view type = request.Header("content-type");
  ASSIGN_OR_RETURN(v1::Batch batch, MediaTypeOf(type) == "application/json"
                                        ? ReadJsonRows(incoming, *model, call->asked)
                                        : BatchOfText(request.body, type, *model, incoming.claim));
  if (format == kCsv && call->asked.explains) {
    return WithHttpStatus(
        406, Invalid("explanations are not CSV; accept application/jsonlines or application/json"));
  }
  call->batch = std::make_unique<v1::Batch>(std::move(batch));
  return TranslationOf(offer, model, call);
}

}  // namespace

absl::StatusOr<Reply> AnswerModelNames(const Incoming& incoming) {
  const auto append = [](std::string* out, const std::string& name) { *out += JsonString(name); };
  return Reply{.body = absl::StrCat(R"({"models":[)",
                                    absl::StrJoin(ServedNames(incoming.repository), ",", append),
                                    "]}\n")};
}

absl::StatusOr<Reply> AnswerModelReady(const Incoming& incoming) {
  const std::vector<std::string>& parts = incoming.parts;
  const absl::Status status =
      incoming.repository.Pin(ModelName::Join(parts[0], parts.size() > 1 ? parts[1] : "")).status();
  if (!status.ok()) return absl::IsNotFound(status) ? status : WithHttpStatus(503, status);
  return Reply{.body =
                   absl::StrCat(R"({"name":)", JsonString(parts[0]), R"(,"ready":true})", "\n")};
}

void AddPlatformRoutes(const Offer& offer, Routes& routes) {
  const auto probe = [&](const std::string& path, const std::function<bool()>& passes,
                         const Reply& reply) {
    const auto answer = [=](const Incoming&) -> absl::StatusOr<Reply> {
      if (passes()) return reply;
      return absl::UnavailableError("the server is not ready");
    };
    routes.push_back({.verb = "GET", .path = path, .answer = answer, .access = Access::kProbe});
  };
  const auto instances = [&](const std::string& path, bool explains) {
    routes.push_back({"POST", path, &offer.MethodNamed(explains ? "Explain" : "Predict"),
                      [&offer, explains](Incoming& incoming) {
                        return ScoreInstances(offer, incoming, explains);
                      }});
  };
  const ServerOptions& options = offer.options;
  if (!options.health_route.empty()) {
    probe(options.health_route, offer.facts.is_ready, {.body = "{}\n"});
  }
  if (!options.predict_route.empty()) instances(options.predict_route, false);

  instances("/v1/models/*:predict", false);
  instances("/v1/models/*:explain", true);
  routes.push_back({.verb = "GET", .path = "/v1/models", .answer = AnswerModelNames});
  routes.push_back({.verb = "GET", .path = "/v1/models/*", .answer = AnswerModelReady});

  probe("/ping", offer.facts.is_ready, {.body = "\n"});
  probe("/health", offer.facts.is_ready, {.body = "\n"});
  probe("/version", offer.facts.is_live, {.body = kMlflowVersion});
  routes.push_back({.verb = "POST",
                    .path = "/invocations",
                    .method = &offer.MethodNamed("Predict"),
                    .translate = [&offer](Incoming& incoming) { return Invoke(offer, incoming); },
                    .has_mlflow_errors = true});
}

}  // namespace understory::http
