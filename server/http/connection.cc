#include "server/http/connection.h"

#include <poll.h>

#include <boost/asio/append.hpp>
#include <boost/asio/post.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "models/base/status.h"

namespace understory::http {
namespace {

namespace beast = boost::beast::http;

constexpr std::chrono::seconds kBetweenRequests(75);  // Balancers commonly allow 60.
constexpr std::chrono::seconds kLinger(2);
constexpr int64_t kFewestBytesASecond = 16 << 10;
constexpr int64_t kReadBytes = 4 << 10;
constexpr int64_t kProgressBytes = 64 << 10;
constexpr int kMostHeaders = 100;

// In the form that gRPC gives it.
std::string SubjectOf(const X509* certificate) {
  if (certificate == nullptr) return "";
  const std::unique_ptr<BIO, int (*)(BIO*)> text(BIO_new(BIO_s_mem()), BIO_free);
  X509_NAME_print_ex(text.get(), X509_get_subject_name(certificate), 0, XN_FLAG_RFC2253);
  std::string subject(BIO_ctrl_pending(text.get()), ' ');
  BIO_read(text.get(), subject.data(), static_cast<int>(subject.size()));
  return subject;
}

}  // namespace

Connection::Connection(const ListenerOptions& options, tcp::socket socket)
    : options_(options), socket_(std::move(socket)) {
  Error ignored;
  const tcp::endpoint peer = socket_.remote_endpoint(ignored);
  peer_ = absl::StrCat("http:", peer.address().to_string(), ":", peer.port());
  std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
}

awaitable<void> Connection::Run(bool has_room) {
  Error error;
  if (options_.tls) {
    if (!has_room) co_return;  // A handshake costs too much to say so.
    tls_.emplace(socket_, SSL_new(options_.tls().get()));
    co_await tls_->async_handshake(asio::ssl::stream_base::server, ErrorInto(error));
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
    Enter(Phase::kIdle, kBetweenRequests);
  }
  if (phase_ != Phase::kTransferring || expired_) co_return;
  // Closing on a caller that is still sending would lose it the reply.
  Enter(Phase::kIdle, kLinger);
  std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
  tls_.reset();
  do {
    buffer_.clear();
  } while (co_await Read(kSmallBytes));
}

void Connection::Check(Clock::time_point now, Clock::time_point stop_by) {
  const bool is_stopping = stop_by != Clock::time_point::max();
  const bool is_over = now >= stop_by;
  if (phase_ == Phase::kAnswering) {
    pollfd hang_up{socket_.native_handle(), POLLRDHUP};
    if (is_over || (now - since_ > kTick && poll(&hang_up, 1, 0) > 0)) exchange_->Cancel();
  } else if (is_over || now >= deadline_ || (phase_ == Phase::kIdle && is_stopping)) {
    Expire();
  }
}

Clock::time_point Connection::waiting_since() const {
  return phase_ <= Phase::kArriving && !expired_ ? since_ : Clock::time_point::max();
}

void Connection::Expire() {
  Error ignored;
  expired_ = true;
  std::ignore = socket_.cancel(ignored);
}

void Connection::Enter(Phase phase, Clock::duration patience) {
  phase_ = phase;
  since_ = Clock::now();
  deadline_ = since_ + patience;
  moved_ = 0;
}

// Each byte extends the deadline, so a large transfer must keep to a least rate. No pause may be
// longer than kPatience, however many bytes came before it.
void Connection::NoteProgress(int64_t bytes) {
  if (phase_ != Phase::kTransferring) return;
  moved_ += bytes;
  deadline_ =
      kPatience + std::min(Clock::now(), since_ + Seconds(1.0 * moved_ / kFewestBytesASecond));
}

awaitable<bool> Connection::Read(int64_t most) {
  Error error;
  const asio::mutable_buffer into = buffer_.prepare(most);
  size_t bytes = 0;
  if (expired_) co_return false;
  if (tls_) bytes = co_await tls_->async_read_some(into, ErrorInto(error));
  if (!tls_) bytes = co_await socket_.async_read_some(into, ErrorInto(error));
  buffer_.commit(bytes);
  NoteProgress(bytes);
  co_return !error;
}

// Parses until `is_enough`. CANCELLED if the caller has gone.
awaitable<absl::Status> Connection::Parse(Parser& parser, std::function<bool()> is_enough) {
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
    if (!error || co_await Read(phase_ == Phase::kTransferring ? kSmallBytes : kReadBytes)) {
      continue;
    }
    co_return expired_ ? absl::DeadlineExceededError("the request was sent too slowly")
                       : absl::CancelledError();
  }
  co_return absl::OkStatus();
}

awaitable<absl::Status> Connection::ReadBody(Parser& parser) {
  const Request& request = exchange_->request;
  if (request.Find("transfer-encoding") &&
      !absl::EqualsIgnoreCase(request.Header("transfer-encoding"), "chunked")) {
    co_return Invalid("the only transfer encoding that is taken is chunked");
  }
  std::string& body = parser.get().body();
  bool asks = absl::EqualsIgnoreCase(request.Header("expect"), "100-continue");
  parser.eager(true);
  while (!parser.is_done()) {
    const bool is_small = std::max(parser.content_length().value_or(0), body.size()) <= kSmallBytes;
    if (!is_small && phase_ != Phase::kTransferring) Enter(Phase::kTransferring);
    // A body of unknown length may double its buffer before the next look.
    const int64_t next = is_small ? kSmallBytes + 1 : std::ssize(body) + kProgressBytes;
    absl::Status status =
        is_small ? absl::OkStatus() : exchange_->Expect(parser.content_length().value_or(2 * next));
    if (status.ok() && std::exchange(asks, false)) {
      co_await Write(beast::response<beast::string_body>(beast::status::continue_, 11));
    }
    if (status.ok()) {
      status = co_await Parse(parser, [&] { return parser.is_done() || std::ssize(body) >= next; });
    }
    if (!status.ok()) co_return status;
  }
  exchange_->request.body = std::move(body);
  co_return absl::OkStatus();
}

Request Connection::RequestOf(const Parser& parser) {
  const auto& head = parser.get();
  Request request{head.method() == beast::verb::head ? "GET" : head.method_string(), head.target()};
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
awaitable<bool> Connection::ServeOne() {
  if (buffer_.size() == 0 && !co_await Read(kReadBytes)) co_return false;
  Enter(Phase::kArriving);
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
    reply = co_await AwaitReply();
  } else {
    reply = exchange_->Refuse(status);
    parser.get().body() = std::string();
  }
  const bool is_old =
      options_.most_age_seconds > 0 && Clock::now() - opened_ > Seconds(options_.most_age_seconds);
  const bool stays = status.ok() && parser.keep_alive() && !is_old && options_.keeps_alive();
  const bool sent =
      co_await Send(std::move(reply), stays, parser.get().method() == beast::verb::head);
  co_return sent && stays && !expired_;
}

awaitable<Reply> Connection::AwaitReply() {
  Enter(Phase::kAnswering);
  const auto start = [this](auto resume) {
    exchange_->Start(
        [loop = socket_.get_executor(), resume = std::move(resume)](Reply reply) mutable {
          asio::post(loop, asio::append(std::move(resume), std::move(reply)));
        });
  };
  return asio::async_initiate<const asio::use_awaitable_t<>&, void(Reply)>(start,
                                                                           asio::use_awaitable);
}

awaitable<bool> Connection::Send(Reply reply, bool stays, bool head_alone) {
  beast::response<beast::string_body> response(std::piecewise_construct,
                                               std::tuple(std::move(reply.body)));
  response.result(reply.status);
  response.set(beast::field::content_type, reply.type);
  for (const auto& [name, value] : reply.headers) response.set(name, value);
  response.set(beast::field::connection, stays ? "keep-alive" : "close");
  response.content_length(response.body().size());
  if (head_alone) response.body().clear();
  Enter(Phase::kTransferring);
  return Write(std::move(response));
}

// Once it has expired, it writes only what the socket takes at once.
awaitable<bool> Connection::Write(beast::message_generator message) {
  for (Error error; !message.is_done();) {
    const auto pieces = message.prepare(error);
    size_t bytes = 0;
    if (tls_) bytes = co_await tls_->async_write_some(pieces, ErrorInto(error));
    if (!tls_) bytes = co_await socket_.async_write_some(pieces, ErrorInto(error));
    if (error || expired_) co_return false;
    message.consume(bytes);
    NoteProgress(bytes);
  }
  co_return true;
}

}  // namespace understory::http
