#include "server/http_ports.h"

#include <algorithm>

#include "models/base/status.h"
#include "server/grpc/listeners.h"
#include "server/http/door.h"

namespace understory {
namespace {

constexpr int kMostHttpThreads = 16;
constexpr int64_t kMostScrapers = 100;

http::Route MetricsRoute(const std::function<std::string()>& scrape, Access access) {
  const auto answer = [&scrape](const http::Incoming&) {
    return http::Reply{.body = scrape(), .type = "text/plain; version=0.0.4; charset=utf-8"};
  };
  return {.verb = "GET", .path = "/metrics", .answer = answer, .access = access, .is_slow = true};
}

absl::Status OpenDoor(http::Door::Options options, const AdminHandler& handler,
                      std::string_view flag, std::unique_ptr<http::Door>& door) {
  const std::string address = options.listener.address;
  options.guard.on_loopback = IsLoopback(address);
  options.guard.hosts = handler.env.options.allow_hosts;
  options.guard.hosts.push_back(address.substr(0, address.rfind(':')));
  auto opened = http::Door::Open(std::move(options), handler);
  if (!opened.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address, ": ", opened.status().message(),
                     "; if the port is in use, choose another with ", flag));
  }
  door = *std::move(opened);
  return absl::OkStatus();
}

}  // namespace

HttpPorts::HttpPorts(Setting setting)
    : setting_(std::move(setting)),
      options_(setting_.handler.env.options),
      offer_(std::make_unique<http::Offer>(setting_.services, options_, setting_.facts)) {}
HttpPorts::~HttpPorts() = default;

absl::Status HttpPorts::OpenApi() {
  if (options_.http.empty()) return absl::OkStatus();
  http::Routes routes;
  http::AddOwnRoutes(*offer_, routes);
  http::AddPlatformRoutes(*offer_, routes);
  http::AddTensorRoutes(*offer_, routes);
  http::AddPageRoutes(*offer_, routes);
  routes.push_back(MetricsRoute(setting_.scrape, Access::kCaller));
  return OpenDoor(
      {.listener = {.address = options_.http,
                    .threads = std::min(setting_.threads, kMostHttpThreads),
                    .most_connections = setting_.memory.http_connections,
                    .most_body_bytes = setting_.memory.request,
                    .most_age_seconds = options_.max_connection_age_seconds,
                    .tls = setting_.tls.current_context,
                    // So callers of a server that lingers go back to their balancer.
                    .keeps_alive = setting_.facts.is_ready},
       .guard = {.has_tls = !options_.tls_cert.empty(), .origins = options_.allow_origins},
       .routes = std::move(routes),
       .is_starting = setting_.is_starting},
      setting_.handler, "--http", api_);
}

absl::Status HttpPorts::OpenMetrics() {
  if (options_.metrics.empty()) return absl::OkStatus();
  return OpenDoor({.listener = {.address = options_.metrics,
                                .most_connections = kMostScrapers,
                                .most_body_bytes = http::kSmallBytes,
                                .keeps_alive = [] { return true; }},
                   .routes = {MetricsRoute(setting_.scrape, Access::kProbe)}},
                  setting_.handler, "--metrics", metrics_);
}

void HttpPorts::StartDrain() {
  if (api_ != nullptr) api_->listener().StopWithin(options_.drain_seconds);
}

int HttpPorts::api_port() const { return api_ == nullptr ? 0 : api_->listener().port(); }
int HttpPorts::metrics_port() const {
  return metrics_ == nullptr ? 0 : metrics_->listener().port();
}

}  // namespace understory
