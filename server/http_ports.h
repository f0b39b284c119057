// The server's two HTTP ports: that of --http, and that of --metrics.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/api/admin_handler.h"
#include "server/memory_plan.h"
#include "server/security/tls.h"

namespace understory {

namespace http {
class Door;
struct Offer;
}  // namespace http

class HttpPorts {
 public:
  // All that it refers to must outlive the ports.
  struct Setting {
    const AdminHandler& handler;
    const std::vector<Service>& services;
    const MemoryPlan& memory;
    int threads;
    Tls tls;
    ServerFacts facts;
    std::function<bool()> is_starting;
    std::function<std::string()> scrape;
  };

  explicit HttpPorts(Setting setting);
  // Waits for the requests in flight, until the end of any drain.
  ~HttpPorts();

  // Each does nothing if its flag is empty.
  absl::Status OpenApi();
  absl::Status OpenMetrics();

  // The first port takes no more requests, and gives those in flight the time of --drain.
  void StartDrain();

  // 0 if it is not open.
  int api_port() const;
  int metrics_port() const;

 private:
  const Setting setting_;
  const ServerOptions& options_;
  const std::unique_ptr<http::Offer> offer_;
  std::unique_ptr<http::Door> metrics_;
  std::unique_ptr<http::Door> api_;
};

}  // namespace understory
