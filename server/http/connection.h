// One HTTP/1.1 connection: its TLS handshake, its requests and replies in turn, and its deadlines.
// It is private to the Listener.
//
// A connection is a coroutine on one event loop, and only that loop's thread may use it. It sets no
// timers, which would slow each request. Instead the loop calls Check a few times a second.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/message_generator.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>

#include "server/http/listener.h"

namespace understory::http {

namespace asio = boost::asio;
using asio::awaitable;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using Error = boost::system::error_code;

inline constexpr std::chrono::milliseconds kTick(200);  // Between the calls of Check.

// For co_await on an operation that is to set `error`, and not to throw.
inline auto ErrorInto(Error& error) { return asio::redirect_error(asio::use_awaitable, error); }

inline Clock::duration Seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// It must be owned by a shared_ptr. Keeps a reference to the options.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(const ListenerOptions& options, tcp::socket socket);

  // Serves requests until the connection ends. Without `has_room`, it answers that the server is
  // full.
  awaitable<void> Run(bool has_room);

  // Ends the connection if it is past its deadline, and cancels a request whose caller has gone.
  // `stop_by` is the end of the server's drain, or the latest time if it is not stopping.
  void Check(Clock::time_point now, Clock::time_point stop_by);
  // When it began to wait for a small request, or the latest time if it is doing anything else.
  Clock::time_point waiting_since() const;
  // Stops any read or write, so that Run returns.
  void Expire();

 private:
  using Parser = boost::beast::http::request_parser<boost::beast::http::string_body>;

  enum class Phase : uint8_t {
    kIdle,          // Between requests.
    kArriving,      // Reading a head, or a small body.
    kTransferring,  // Reading a large body, or writing a reply.
    kAnswering,     // Waiting for the Exchange, which has no deadline.
  };

  // For a head, and for a pause in a body or a reply.
  static constexpr std::chrono::seconds kPatience{5};

  void Enter(Phase phase, Clock::duration patience = kPatience);
  void NoteProgress(int64_t bytes);

  awaitable<bool> ServeOne();
  awaitable<bool> Read(int64_t most);
  awaitable<absl::Status> Parse(Parser& parser, std::function<bool()> is_enough);
  Request RequestOf(const Parser& parser);
  awaitable<absl::Status> ReadBody(Parser& parser);
  awaitable<Reply> AwaitReply();
  awaitable<bool> Send(Reply reply, bool stays, bool head_alone);
  awaitable<bool> Write(boost::beast::http::message_generator message);

  const ListenerOptions& options_;
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  boost::beast::flat_buffer buffer_;
  std::string peer_;
  std::string certificate_;
  std::shared_ptr<Exchange> exchange_;
  int64_t served_ = 0;  // How many requests have ended.

  const Clock::time_point opened_ = Clock::now();
  Phase phase_ = Phase::kIdle;
  Clock::time_point since_ = opened_;  // When that phase began.
  Clock::time_point deadline_ = opened_ + kPatience;
  int64_t moved_ = 0;  // Bytes, since then.
  bool expired_ = false;
};

}  // namespace understory::http
