// Joins an HTTP port to the server's methods. For each request it finds the route, checks the
// caller, and claims memory for the body. It then runs the call that the route translates the
// request into, exactly as gRPC would, and has the route translate the reply.
#pragma once

#include <atomic>
#include <memory>

#include "server/http/guard.h"
#include "server/http/route.h"

namespace understory::http {

class Door {
 public:
  struct Options {
    ListenerOptions listener;  // But for open_exchange.
    BrowserGuard guard;
    Routes routes;
    std::function<bool()> is_starting;  // Until it is not, only probes are answered.
  };

  // Keeps a reference to the handler.
  static absl::StatusOr<std::unique_ptr<Door>> Open(Options options, const AdminHandler& handler);
  Door(Options options, const AdminHandler& handler)
      : options_(std::move(options)), handler_(handler) {}

  Listener& listener() const { return *listener_; }

 private:
  class RoutedExchange;

  const Options options_;
  const AdminHandler& handler_;
  std::atomic<int> large_answers_ = 0;  // Being made or written, for routes without a method.
  TaskThread slow_;                     // Reads and writes long texts.
  std::unique_ptr<Listener> listener_;
};

}  // namespace understory::http
