// Accepts connections, and deals them out among the threads, each of which runs an event loop.
#include "server/http/listener.h"

#include <atomic>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <set>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "server/http/connection.h"

namespace understory::http {
namespace {

// How long a connection must have waited for a request before a new one may take its place.
constexpr std::chrono::seconds kEvictable(1);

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
  awaitable<void> Serve(Loop& loop, tcp::socket socket);
  awaitable<void> CheckDeadlines(Loop& loop);

  const ListenerOptions options;
  std::atomic<int64_t> connections = 0;
  std::atomic<Clock::time_point> stop_by = Clock::time_point::max();
  std::deque<Loop> loops = std::deque<Loop>(options.threads);
  tcp::acceptor acceptor{loops[0].context};
  int port = 0;
};

awaitable<void> Listener::Parts::Accept() {
  asio::steady_timer pause(loops[0].context);
  for (size_t turn = 0; acceptor.is_open(); ++turn) {
    Loop& loop = loops[turn % loops.size()];
    tcp::socket socket(loop.context);
    Error error;
    co_await acceptor.async_accept(socket, ErrorInto(error));
    if (!error) {
      asio::co_spawn(loop.context, Serve(loop, std::move(socket)), asio::detached);
    } else if (acceptor.is_open()) {  // It may be short of file descriptors.
      pause.expires_after(kTick);
      co_await pause.async_wait(ErrorInto(error));
    }
  }
}

// When the port is full, a new connection replaces the one that has waited longest for a request.
awaitable<void> Listener::Parts::Serve(Loop& loop, tcp::socket socket) {
  if (is_stopping()) co_return;
  bool has_room = connections < options.most_connections;
  if (!has_room && !loop.connections.empty()) {
    Connection* idlest = std::ranges::min(loop.connections, {}, &Connection::waiting_since);
    has_room = idlest->waiting_since() < Clock::now() - kEvictable;
    if (has_room) idlest->Expire();
  }
  const auto connection = std::make_shared<Connection>(options, std::move(socket));
  loop.connections.insert(connection.get());
  connections += has_room;
  const absl::Cleanup forget = [&] {
    loop.connections.erase(connection.get());
    connections -= has_room;
    if (is_stopping() && loop.connections.empty()) loop.tick.cancel();
  };
  co_await connection->Run(has_room);
}

awaitable<void> Listener::Parts::CheckDeadlines(Loop& loop) {
  while (!is_stopping() || !loop.connections.empty()) {
    Error ignored;
    loop.tick.expires_after(kTick);
    co_await loop.tick.async_wait(ErrorInto(ignored));
    const Clock::time_point now = Clock::now();
    for (Connection* connection : loop.connections) connection->Check(now, stop_by);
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
    asio::co_spawn(loop.context, parts->CheckDeadlines(loop), asio::detached);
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
