// An HTTP/1.1 port: its connections, their limits and their timeouts. A few threads serve them all.
// What a request means is left to its Exchange.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

struct ssl_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's name.

namespace understory::http {

// A connection's own memory covers a head, and a body, of this size.
inline constexpr int64_t kSmallBytes = 16 << 10;

struct Request {
  // Null if it was not sent. `name` is in lower case.
  const std::string* Find(std::string_view name) const;
  std::string_view Header(std::string_view name) const {
    return Find(name) ? *Find(name) : std::string_view();
  }

  std::string verb;    // HEAD comes as GET.
  std::string target;  // The path and the query, as they were sent.
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;
  std::string peer;
  std::string certificate;  // Its subject, if the caller showed one.
  // Ends the connection, if it is still on this request. Any thread may call it.
  std::function<void()> abort;
};

struct Reply {
  int status = 200;
  std::string body;
  std::string_view type = "application/json";  // A literal.
  std::vector<std::pair<std::string_view, std::string>> headers;
};

// The life of one request, from its head until its reply has been written.
class Exchange {
 public:
  using Respond = absl::AnyInvocable<void(Reply) &&>;

  virtual ~Exchange() = default;

  // Comes before a body that is not small is read, and again as that makes progress. `bytes` is
  // the memory that it needs so far.
  virtual absl::Status Expect(int64_t bytes) = 0;
  // Comes once the body is whole. `respond` may be called from any thread.
  virtual void Start(Respond respond) = 0;
  // The caller has gone, or the server is stopping. It must still respond.
  virtual void Cancel() = 0;
  // The reply to a request that will not be started.
  virtual Reply Refuse(const absl::Status& why) = 0;

  Request request;
};

struct ListenerOptions {
  std::string address;  // HOST:PORT
  int threads = 1;
  int64_t most_connections = 0;
  int64_t most_body_bytes = 0;
  double most_age_seconds = 0;                       // 0 for no limit.
  std::function<std::shared_ptr<ssl_ctx_st>()> tls;  // Unset for none.
  std::function<bool()> keeps_alive;  // Whether a reply may leave its connection open.
  // The request has no verb if its head could not be read.
  std::function<std::shared_ptr<Exchange>(Request)> open_exchange;
};

class Listener {
 public:
  static absl::StatusOr<std::unique_ptr<Listener>> Open(ListenerOptions options);
  // Waits for the connections to end, which is at once unless StopWithin has given them time.
  ~Listener();

  // Takes no more requests, and cancels those in flight when the time has passed.
  void StopWithin(double seconds);

  int port() const;

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace understory::http
