// Each thread has an event loop, and each connection is a coroutine on one of them. A loop looks
// over its connections a few times a second, so a request itself sets no timer.
#include "server/http/listener.h"

#include <poll.h>

#include <atomic>
#include <boost/asio/append.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/message_generator.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <deque>
#include <set>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "models/base/status.h"

namespace understory::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;
using asio::awaitable;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using Error = boost::system::error_code;
using Parser = beast::request_parser<beast::string_body>;

constexpr std::chrono::seconds kPatience(5);  // For a head, and for a pause in a body or a reply.
constexpr std::chrono::seconds kIdle(75);     // Between requests. Balancers commonly allow 60.
constexpr std::chrono::seconds kLinger(2);
constexpr std::chrono::seconds kEvictable(1);  // How long one must have waited, to lose its place.
constexpr std::chrono::milliseconds kTick(200);
constexpr int64_t kFewestBytesASecond = 16 << 10;
constexpr int64_t kReadBytes = 4 << 10;
constexpr int64_t kProgressBytes = 64 << 10;
constexpr int kMostHeaders = 100;

auto Into(Error& error) { return asio::redirect_error(asio::use_awaitable, error); }

Clock::duration Seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

class Connection;

// Only its own thread uses its connections.
struct Loop {
  asio::io_context context{1};
  asio::steady_timer tick{context};
  std::set<Connection*> connections;
  std::jthread thread;
};

}  // namespace

struct Listener::Parts {
  bool is_stopping() const { return stop_by.load() != Clock::time_point::max(); }
  awaitable<void> Accept();
  awaitable<void> Adopt(Loop& loop, tcp::socket socket);
  awaitable<void> Watch(Loop& loop);

  const ListenerOptions options;
  std::atomic<int64_t> connections = 0;
  std::atomic<Clock::time_point> stop_by = Clock::time_point::max();
  std::deque<Loop> loops = std::deque<Loop>(options.threads);
  tcp::acceptor acceptor{loops[0].context};
  int port = 0;
};

namespace {

// In the form that gRPC gives it.
std::string SubjectOf(const X509* certificate) {
  if (certificate == nullptr) return "";
  const std::unique_ptr<BIO, int (*)(BIO*)> text(BIO_new(BIO_s_mem()), BIO_free);
  X509_NAME_print_ex(text.get(), X509_get_subject_name(certificate), 0, XN_FLAG_RFC2253);
  std::string subject(BIO_ctrl_pending(text.get()), ' ');
  BIO_read(text.get(), subject.data(), static_cast<int>(subject.size()));
  return subject;
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(const Listener::Parts& parts, tcp::socket socket)
      : parts_(parts), options_(parts.options), socket_(std::move(socket)) {
    Error ignored;
    const tcp::endpoint peer = socket_.remote_endpoint(ignored);
    peer_ = absl::StrCat("http:", peer.address().to_string(), ":", peer.port());
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
  }

  // Without `has_room`, it answers that the server is full.
  awaitable<void> Run(bool has_room) {
    Error error;
    if (options_.tls) {
      if (!has_room) co_return;  // A handshake costs too much to say so.
      tls_.emplace(socket_, SSL_new(options_.tls().get()));
      co_await tls_->async_handshake(asio::ssl::stream_base::server, Into(error));
      certificate_ = SubjectOf(SSL_get0_peer_certificate(tls_->native_handle()));
    }
    if (error) co_return;
    if (!has_room) {
      const absl::Status full =
          absl::UnavailableError("the server has too many connections; try again shortly");
      co_await Send(options_.open_exchange({})->Refuse(full), false, false);
      std::array<char, kReadBytes> sent;  // Left unread, it would reset the connection.
      if (socket_.available(error) > 0) socket_.read_some(asio::buffer(sent), error);
      co_return;
    }
    while (co_await ServeOne()) {
      Await(Phase::kIdle, kIdle);
    }
    if (phase_ != Phase::kBusy || expired_) co_return;
    // Closing on a caller that is still sending would lose it the reply.
    Await(Phase::kIdle, kLinger);
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
    tls_.reset();
    do {
      buffer_.clear();
    } while (co_await Read(kSmallBytes));
  }

  void Check(Clock::time_point now) {
    const bool is_over = now >= parts_.stop_by.load();
    if (phase_ == Phase::kWorking) {
      pollfd hang_up{socket_.native_handle(), POLLRDHUP};
      if (is_over || (now - since_ > kTick && poll(&hang_up, 1, 0) > 0)) exchange_->Cancel();
    } else if (is_over || now >= deadline_ || (phase_ == Phase::kIdle && parts_.is_stopping())) {
      Expire();
    }
  }

  // Since when it has been waiting for a small request, if it is.
  Clock::time_point waiting_since() const {
    return phase_ <= Phase::kArriving && !expired_ ? since_ : Clock::time_point::max();
  }

  void Expire() {
    Error ignored;
    expired_ = true;
    std::ignore = socket_.cancel(ignored);
  }

 private:
  // kArriving is for a head or a small body, and kBusy for a large body or a reply.
  enum class Phase : uint8_t { kIdle, kArriving, kBusy, kWorking };

  void Await(Phase phase, Clock::duration patience = kPatience) {
    phase_ = phase;
    since_ = Clock::now();
    deadline_ = since_ + patience;
    moved_ = 0;
  }

  // Bytes earn time, but never enough for a long pause.
  void NoteProgress(int64_t bytes) {
    if (phase_ != Phase::kBusy) return;
    moved_ += bytes;
    deadline_ =
        kPatience + std::min(Clock::now(), since_ + Seconds(1.0 * moved_ / kFewestBytesASecond));
  }

  awaitable<bool> Read(int64_t most) {
    Error error;
    const asio::mutable_buffer into = buffer_.prepare(most);
    size_t bytes = 0;
    if (expired_) co_return false;
    if (tls_) bytes = co_await tls_->async_read_some(into, Into(error));
    if (!tls_) bytes = co_await socket_.async_read_some(into, Into(error));
    buffer_.commit(bytes);
    NoteProgress(bytes);
    co_return !error;
  }

  // Parses until `is_enough`. CANCELLED if the caller has gone.
  awaitable<absl::Status> Parse(Parser& parser, std::function<bool()> is_enough) {
    while (!is_enough()) {
      Error error = beast::error::need_more;
      if (buffer_.size() > 0) buffer_.consume(parser.put(buffer_.data(), error));
      if (error == beast::error::body_limit) {
        co_return absl::ResourceExhaustedError(absl::StrCat("the body is larger than ",
                                                            options_.most_body_bytes,
                                                            " bytes; send fewer rows at a time"));
      }
      if (error == beast::error::header_limit ||
          std::distance(parser.get().begin(), parser.get().end()) > kMostHeaders ||
          (error == beast::error::need_more && std::ssize(buffer_) > kSmallBytes)) {
        co_return Invalid("a request may have ", kMostHeaders, " headers, of 16 KiB in all");
      }
      if (error && error != beast::error::need_more) {
        co_return Invalid("this is not HTTP/1.1: ", error.message());
      }
      if (!error || co_await Read(phase_ == Phase::kBusy ? kSmallBytes : kReadBytes)) continue;
      co_return expired_ ? absl::DeadlineExceededError("the request was sent too slowly")
                         : absl::CancelledError();
    }
    co_return absl::OkStatus();
  }

  awaitable<absl::Status> ReadBody(Parser& parser) {
    const Request& request = exchange_->request;
    if (request.Find("transfer-encoding") &&
        !absl::EqualsIgnoreCase(request.Header("transfer-encoding"), "chunked")) {
      co_return Invalid("the only transfer encoding that is taken is chunked");
    }
    std::string& body = parser.get().body();
    bool asks = absl::EqualsIgnoreCase(request.Header("expect"), "100-continue");
    parser.eager(true);
    while (!parser.is_done()) {
      const bool is_small =
          std::max(parser.content_length().value_or(0), body.size()) <= kSmallBytes;
      if (!is_small && phase_ != Phase::kBusy) Await(Phase::kBusy);
      // A body of unknown length may double its buffer before the next look.
      const int64_t next = is_small ? kSmallBytes + 1 : std::ssize(body) + kProgressBytes;
      absl::Status status = is_small
                                ? absl::OkStatus()
                                : exchange_->Expect(parser.content_length().value_or(2 * next));
      if (status.ok() && std::exchange(asks, false)) {
        co_await Write(beast::response<beast::string_body>(beast::status::continue_, 11));
      }
      if (status.ok()) {
        status =
            co_await Parse(parser, [&] { return parser.is_done() || std::ssize(body) >= next; });
      }
      if (!status.ok()) co_return status;
    }
    exchange_->request.body = std::move(body);
    co_return absl::OkStatus();
  }

  Request RequestOf(const Parser& parser) {
    const auto& head = parser.get();
    Request request{head.method() == beast::verb::head ? "GET" : head.method_string(),
                    head.target()};
    for (const auto& field : head) {
      request.headers.emplace_back(absl::AsciiStrToLower(std::string(field.name_string())),
                                   field.value());
    }
    request.peer = peer_;
    request.certificate = certificate_;
    request.abort = [weak = weak_from_this(), number = served_, loop = socket_.get_executor()] {
      std::shared_ptr<Connection> held = weak.lock();
      if (held == nullptr) return;  // Its loop may have gone too.
      asio::post(loop, [self = std::move(held), number] {
        if (self->served_ == number) self->Expire();
      });
    };
    return request;
  }

  // Returns whether the connection stays open.
  awaitable<bool> ServeOne() {
    if (buffer_.size() == 0 && !co_await Read(kReadBytes)) co_return false;
    Await(Phase::kArriving);
    Parser parser;
    parser.header_limit(kSmallBytes);
    parser.body_limit(options_.most_body_bytes);
    absl::Status status = co_await Parse(parser, [&] { return parser.is_header_done(); });
    exchange_ = options_.open_exchange(RequestOf(parser));
    const absl::Cleanup end = [this] {
      exchange_ = nullptr;
      ++served_;
    };
    if (status.ok()) status = co_await ReadBody(parser);
    if (absl::IsCancelled(status)) co_return false;
    Reply reply;
    if (status.ok()) {
      reply = co_await Work();
    } else {
      reply = exchange_->Refuse(status);
      parser.get().body() = std::string();
    }
    const bool is_old = options_.most_age_seconds > 0 &&
                        Clock::now() - opened_ > Seconds(options_.most_age_seconds);
    const bool stays = status.ok() && parser.keep_alive() && !is_old && options_.keeps_alive();
    const bool sent =
        co_await Send(std::move(reply), stays, parser.get().method() == beast::verb::head);
    co_return sent && stays && !expired_;
  }

  awaitable<Reply> Work() {
    Await(Phase::kWorking);
    const auto start = [this](auto resume) {
      exchange_->Start(
          [loop = socket_.get_executor(), resume = std::move(resume)](Reply reply) mutable {
            asio::post(loop, asio::append(std::move(resume), std::move(reply)));
          });
    };
    return asio::async_initiate<const asio::use_awaitable_t<>&, void(Reply)>(start,
                                                                             asio::use_awaitable);
  }

  awaitable<bool> Send(Reply reply, bool stays, bool head_alone) {
    beast::response<beast::string_body> response(std::piecewise_construct,
                                                 std::tuple(std::move(reply.body)));
    response.result(reply.status);
    response.set(beast::field::content_type, reply.type);
    for (const auto& [name, value] : reply.headers) response.set(name, value);
    response.set(beast::field::connection, stays ? "keep-alive" : "close");
    response.content_length(response.body().size());
    if (head_alone) response.body().clear();
    Await(Phase::kBusy);
    return Write(std::move(response));
  }

  // Once it has expired, it writes only what the socket takes at once.
  awaitable<bool> Write(beast::message_generator message) {
    for (Error error; !message.is_done();) {
      const auto pieces = message.prepare(error);
      size_t bytes = 0;
      if (tls_) bytes = co_await tls_->async_write_some(pieces, Into(error));
      if (!tls_) bytes = co_await socket_.async_write_some(pieces, Into(error));
      if (error || expired_) co_return false;
      message.consume(bytes);
      NoteProgress(bytes);
    }
    co_return true;
  }

  const Listener::Parts& parts_;
  const ListenerOptions& options_;
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  boost::beast::flat_buffer buffer_;
  std::string peer_;
  std::string certificate_;
  std::shared_ptr<Exchange> exchange_;
  int64_t served_ = 0;

  const Clock::time_point opened_ = Clock::now();
  Phase phase_ = Phase::kIdle;
  Clock::time_point since_ = opened_;  // When that phase began.
  Clock::time_point deadline_ = opened_ + kPatience;
  int64_t moved_ = 0;  // Bytes, since then.
  bool expired_ = false;
};

}  // namespace

awaitable<void> Listener::Parts::Accept() {
  asio::steady_timer pause(loops[0].context);
  for (size_t turn = 0; acceptor.is_open(); ++turn) {
    Loop& loop = loops[turn % loops.size()];
    tcp::socket socket(loop.context);
    Error error;
    co_await acceptor.async_accept(socket, Into(error));
    if (!error) {
      asio::co_spawn(loop.context, Adopt(loop, std::move(socket)), asio::detached);
    } else if (acceptor.is_open()) {  // It may be short of file descriptors.
      pause.expires_after(kTick);
      co_await pause.async_wait(Into(error));
    }
  }
}

// When it is full, a newcomer takes the place of the one that has waited longest without asking.
awaitable<void> Listener::Parts::Adopt(Loop& loop, tcp::socket socket) {
  if (is_stopping()) co_return;
  bool has_room = connections < options.most_connections;
  if (!has_room && !loop.connections.empty()) {
    Connection* idlest = std::ranges::min(loop.connections, {}, &Connection::waiting_since);
    has_room = idlest->waiting_since() < Clock::now() - kEvictable;
    if (has_room) idlest->Expire();
  }
  const auto connection = std::make_shared<Connection>(*this, std::move(socket));
  loop.connections.insert(connection.get());
  connections += has_room;
  const absl::Cleanup forget = [&] {
    loop.connections.erase(connection.get());
    connections -= has_room;
    if (is_stopping() && loop.connections.empty()) loop.tick.cancel();
  };
  co_await connection->Run(has_room);
}

awaitable<void> Listener::Parts::Watch(Loop& loop) {
  while (!is_stopping() || !loop.connections.empty()) {
    Error ignored;
    loop.tick.expires_after(kTick);
    co_await loop.tick.async_wait(Into(ignored));
    const Clock::time_point now = Clock::now();
    for (Connection* connection : loop.connections) connection->Check(now);
  }
}

const std::string* Request::Find(std::string_view name) const {
  const auto found = std::ranges::find(
      headers, name, [](const auto& header) -> const std::string& { return header.first; });
  return found == headers.end() ? nullptr : &found->second;
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(ListenerOptions options) {
  auto parts = std::make_unique<Parts>(std::move(options));
  const std::string& address = parts->options.address;
  std::string host = address.substr(0, address.rfind(':'));
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  try {
    tcp::resolver resolver(parts->loops[0].context);
    const auto found =
        resolver.resolve(host == "localhost" ? "127.0.0.1" : host,
                         address.substr(address.rfind(':') + 1), tcp::resolver::numeric_service);
    parts->acceptor = tcp::acceptor(parts->loops[0].context, found.begin()->endpoint());
    parts->port = parts->acceptor.local_endpoint().port();
  } catch (const boost::system::system_error& error) {
    return absl::UnavailableError(error.code().message());
  }
  asio::co_spawn(parts->loops[0].context, parts->Accept(), asio::detached);
  for (Loop& loop : parts->loops) {
    asio::co_spawn(loop.context, parts->Watch(loop), asio::detached);
    loop.thread = std::jthread([&loop] { loop.context.run(); });
  }
  auto listener = std::make_unique<Listener>();
  listener->parts_ = std::move(parts);
  return listener;
}

Listener::~Listener() {
  if (!parts_->is_stopping()) StopWithin(0);
  for (Loop& loop : parts_->loops) loop.thread.join();
}

void Listener::StopWithin(double seconds) {
  parts_->stop_by = Clock::now() + Seconds(seconds);
  asio::post(parts_->loops[0].context, [this] { parts_->acceptor.close(); });
  for (Loop& loop : parts_->loops) asio::post(loop.context, [&loop] { loop.tick.cancel(); });
}

int Listener::port() const { return parts_->port; }

}  // namespace understory::http
