// A route turns an HTTP request into a call of one of the server's methods, and its reply back.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/admin_handler.h"
#include "server/http/json.h"
#include "server/http/listener.h"

namespace understory::http {

// A request whose body has arrived, as its route sees it.
struct Incoming {
  // Parses the body's first bytes, or all of it, and counts the memory. The result lasts as this
  // does.
  absl::StatusOr<const Json*> ParseJson(size_t bytes = std::string::npos);
  // A parameter of the query, or empty.
  std::string Query(std::string_view name) const;
  // For a route that must know the model before the call does.
  absl::StatusOr<std::shared_ptr<const ServedModel>> Pin(std::string_view model) const {
    caller.asked_for = model;
    return repository.Pin(model, caller.key);
  }

  Request& request;
  const Repository& repository;
  Caller& caller;
  std::vector<std::string> parts;  // What stood for each * of the route's path, decoded.
  // Counts more memory for decoding the body, before it is allocated.
  std::function<absl::Status(int64_t)> claim;
  // Its usual chunk of 64 KiB would slow a small request.
  rapidjson::MemoryPoolAllocator<> pool{std::clamp<size_t>(request.body.size(), 768, 64 << 10)};
  rapidjson::Document json{&pool, 768};
};

// How one request becomes a method's message, and how that method's reply becomes HTTP's.
struct Translation {
  using Message = google::protobuf::Message;

  const Method* method = nullptr;  // If it is not the route's own.
  // Fills the method's request. It may use the Incoming, which is gone afterwards.
  std::function<absl::Status(Message&, Call::MayGrow)> fill;
  std::function<absl::StatusOr<Reply>(const Message&)> write;
  int64_t bytes = 0;  // Of the request's buffers, if they may be larger than the body.
};

struct Route {
  std::string verb;
  std::string path;  // A * stands for any text without a slash. It may be followed by a suffix.
  const Method* method = nullptr;
  std::function<absl::StatusOr<Translation>(Incoming&)> translate;

  // A route without a method answers by itself, and is not recorded.
  std::function<absl::StatusOr<Reply>(const Incoming&)> answer;
  Access access = Access::kCaller;
  bool is_slow = false;  // It is kept off the connections' threads.

  bool has_mlflow_errors = false;
};

using Routes = std::vector<Route>;

// What the server offers: the methods, flags and facts from which routes are made. It must outlive
// them.
struct Offer {
  // By its short name, which must exist.
  const Method& MethodNamed(std::string_view name) const;

  const std::vector<Service>& services;
  const ServerOptions& options;
  ServerFacts facts;
};

// Our own API, made from the services' descriptors.
void AddOwnRoutes(const Offer& offer, Routes& routes);
// The OpenAPI document for those, once they are among `routes`.
std::string DescribeOwnRoutes(const Routes& routes, std::string_view version);
// The page at /, on which people try models.
void AddPageRoutes(const Offer& offer, Routes& routes);
// The Open Inference Protocol, which is KServe's V2.
void AddTensorRoutes(const Offer& offer, Routes& routes);
// KServe's V1, and MLflow's, SageMaker's and Vertex AI's contracts.
void AddPlatformRoutes(const Offer& offer, Routes& routes);

// The answers that KServe's two protocols share.
absl::StatusOr<Reply> AnswerModelNames(const Incoming& incoming);
absl::StatusOr<Reply> AnswerModelReady(const Incoming& incoming);

// Returns what stands for each *, if the path fits the pattern.
std::optional<std::vector<std::string>> Match(std::string_view pattern, std::string_view path);

}  // namespace understory::http
