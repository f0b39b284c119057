// Our own API. Each method that has one reply is a route, named after it, so none can be forgotten.
//
//   Predict, LoadModel   POST /understory/v1/models/NAME:predict, :load
//   GetModel             GET  /understory/v1/models/NAME
//   ListModels           GET  /understory/v1/models
//   any that is a POST   POST /understory/v1:predict, with any model's name in the message
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/http/route.h"

namespace understory::http {
namespace {

absl::StatusOr<Translation> TranslateProtoJson(Incoming& incoming) {
  ASSIGN_OR_RETURN(const Json* json, incoming.ParseJson());
  const auto fill = [json, &parts = incoming.parts](google::protobuf::Message& message,
                                                    Call::MayGrow may_grow) {
    RETURN_IF_ERROR(ReadMessage(*json, message, may_grow));
    if (parts.empty()) return absl::OkStatus();
    const auto* field = message.GetDescriptor()->FindFieldByName("model");
    const std::string named = message.GetReflection()->GetString(message, field);
    if (!named.empty() && named != parts[0]) {
      return Invalid("the path names ", Quote(parts[0]), " and the body ", Quote(named),
                     "; leave one out");
    }
    message.GetReflection()->SetString(&message, field, parts[0]);
    return absl::OkStatus();
  };
  return Translation{.fill = fill, .write = [](const auto& reply) {
                       return Reply{.body = WriteMessage(reply) + "\n"};
                     }};
}

}  // namespace

void AddOwnRoutes(const Offer& offer, Routes& routes) {
  for (const Service& service : offer.services) {
    if (!service.full_name.starts_with("understory.")) continue;
    const auto* described =
        google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(service.full_name);
    for (const Method& method : service.methods) {
      if (method.kind == Method::Kind::kStream) continue;
      const bool names_model =
          described->FindMethodByName(method.name)->input_type()->FindFieldByName("model") !=
          nullptr;
      std::string action(absl::StripSuffix(method.name, "Model"));
      action[0] = absl::ascii_tolower(action[0]);
      if (action == "get" || action == "listModels") {
        routes.push_back({"GET", names_model ? "/understory/v1/models/*" : "/understory/v1/models",
                          &method, TranslateProtoJson});
        continue;
      }
      if (names_model) {
        routes.push_back(
            {"POST", "/understory/v1/models/*:" + action, &method, TranslateProtoJson});
      }
      routes.push_back({"POST", "/understory/v1:" + action, &method, TranslateProtoJson});
    }
  }
  const auto document = [text = DescribeOwnRoutes(routes, offer.facts.version)](const Incoming&) {
    return Reply{.body = text};
  };
  for (const char* path : {"/understory/v1/openapi.json", "/openapi.json"}) {
    routes.push_back({.verb = "GET",
                      .path = path,
                      .answer = document,
                      .access = Access::kProbe,
                      .is_slow = true});
  }
}

}  // namespace understory::http
