// Any request to any HTTP route must be refused, or get a well-formed answer from the demo model.
// The input is a line with the path, lines of headers, an empty line, and the body.

#include <future>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "models/base/status.h"
#include "server/calls/bare_environment.h"
#include "server/http/errors.h"
#include "server/http/guard.h"
#include "server/http/route.h"
#include "server/triton/tensor_service.h"

namespace understory::http {
namespace {

struct Site {
  Site() {
    services.push_back(MakeTensorService(offer.facts));
    CHECK_OK(
        Loader({"models/demo/repository"}, server.repository, {server.env.resources}).Reload());
    AddOwnRoutes(offer, routes);
    AddPlatformRoutes(offer, routes);
    AddTensorRoutes(offer, routes);
  }

  BareEnvironment server{1};
  std::vector<Service> services = MakeServices();
  const Offer offer{services, server.options, {"0", [] { return true; }, [] { return true; }}};
  Routes routes;
};

template <typename T, typename Start>
T Await(const Start& start) {
  auto promise = std::make_shared<std::promise<T>>();
  start([promise](T result) { promise->set_value(std::move(result)); });
  return promise->get_future().get();
}

absl::StatusOr<Reply> Serve(Site& site, const Route& route, Incoming& incoming) {
  if (route.method == nullptr) return route.answer(incoming);
  ASSIGN_OR_RETURN(const Translation translation, route.translate(incoming));
  const Method& method = translation.method != nullptr ? *translation.method : *route.method;
  if (method.kind == Method::Kind::kAdmin) {
    const std::unique_ptr<Method::Message> request(method.request_type->New());
    RETURN_IF_ERROR(translation.fill(*request, [] { return true; }));
    return translation.write(*method.reply_type);
  }
  const auto call = method.make(
      {site.server.env, method.name, method.kind == Method::Kind::kUnary, {}, nullptr, true});
  RETURN_IF_ERROR(
      Await<absl::Status>([&](const auto& done) { call->Accept(0, translation.fill, done); }));
  if (!call->is_unary()) return Reply{.body = "{}"};
  ASSIGN_OR_RETURN(const Replies replies, Await<absl::StatusOr<Replies>>(
                                              [&](const auto& done) { call->StartPiece(done); }));
  return translation.write(*replies.messages.front());
}

void Fuzz(std::string_view input) {
  static Site& site = *new Site;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(input, absl::MaxSplits("\n\n", 1));
  Request request{.body = std::string(parts.second)};
  for (const std::string_view line : absl::StrSplit(parts.first, '\n')) {
    request.headers.push_back(absl::StrSplit(line, absl::MaxSplits(": ", 1)));
  }
  request.target = request.headers[0].first;
  BrowserGuard().Check(request).IgnoreError();
  for (const Route& route : site.routes) {
    auto found = Match(route.path, request.target.substr(0, request.target.find('?')));
    if (!found) continue;
    Caller caller;
    Incoming incoming{request, site.server.repository, caller, *std::move(found),
                      [](int64_t) { return absl::OkStatus(); }};
    const absl::StatusOr<Reply> served = Serve(site, route, incoming);
    const Reply reply = served.ok() ? *served : ErrorReply(served.status(), false);
    if (reply.type != "application/json" || route.access == Access::kProbe) return;
    CHECK(!rapidjson::Document()
               .Parse<rapidjson::kParseValidateEncodingFlag>(reply.body.c_str())
               .HasParseError())
        << reply.body;
    return;
  }
}

}  // namespace
}  // namespace understory::http

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  understory::http::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
