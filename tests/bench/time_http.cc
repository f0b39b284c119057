// Posts bodies to a port on loopback, over kept-alive connections that each wait for their reply.
//
//   time_http PORT PATH BODIES CALLERS SECONDS
//
// BODIES has one on each line. Prints the figures that `understory load` does, as JSON.

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/bench/measure.h"

namespace understory {
namespace {

// A connection with one call in flight.
struct Caller {
  void Send(const std::string& request) {
    reply.clear();
    start = Clock::now();
    CHECK(write(connection, request.data(), request.size()) == std::ssize(request));
  }

  // Returns whether the reply is now whole.
  bool Receive() {
    char buffer[4096];
    const ssize_t got = read(connection, buffer, sizeof(buffer));
    CHECK(got > 0);
    reply.append(buffer, got);
    const size_t body = reply.find("\r\n\r\n");
    if (body == reply.npos) return false;
    CHECK(reply.starts_with("HTTP/1.1 200")) << reply;
    return reply.size() == body + 4 + std::stoul(reply.substr(reply.find("ength: ") + 7, 12));
  }

  int connection = socket(AF_INET, SOCK_STREAM, 0);
  Clock::time_point start;
  std::string reply;
};

// Returns each call's seconds. One thread drives them all, to leave the cores to the server.
std::vector<double> Drive(int port, const std::vector<std::string>& requests, int count,
                          double seconds) {
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  std::vector<Caller> callers(count);
  std::vector<pollfd> waits;
  size_t sent = 0;
  for (Caller& caller : callers) {
    CHECK(connect(caller.connection, reinterpret_cast<const sockaddr*>(&address),
                  sizeof(address)) == 0);
    waits.push_back({caller.connection, POLLIN});
    caller.Send(requests[sent++ % requests.size()]);
  }
  std::vector<double> taken;
  for (const auto begin = Clock::now(); SecondsSince(begin) < seconds;) {
    CHECK(poll(waits.data(), count, 10'000) > 0);
    for (int i = 0; i < count; ++i) {
      if (waits[i].revents == 0 || !callers[i].Receive()) continue;
      taken.push_back(SecondsSince(callers[i].start));
      callers[i].Send(requests[sent++ % requests.size()]);
    }
  }
  return taken;
}

void Run(const std::vector<std::string>& arguments) {
  CHECK(arguments.size() == 5) << "usage: time_http PORT PATH BODIES CALLERS SECONDS";
  std::vector<std::string> requests;
  std::ifstream bodies(arguments[2]);
  for (std::string body; std::getline(bodies, body);) {
    requests.push_back(absl::StrCat(
        "POST ", arguments[1], " HTTP/1.1\r\nHost: localhost\r\n",
        "Content-Type: application/json\r\nContent-Length: ", body.size(), "\r\n\r\n", body));
  }
  const auto start = Clock::now();
  std::vector<double> all =
      Drive(std::stoi(arguments[0]), requests, std::stoi(arguments[3]), std::stod(arguments[4]));
  const double rate = all.size() / SecondsSince(start);
  std::ranges::sort(all);
  std::cout << absl::StrFormat(
                   R"({"calls_per_second": %g, "p50_ms": %g, "p99_ms": %g, "unavailable": 0})",
                   rate, 1e3 * all[all.size() / 2], 1e3 * all[all.size() * 99 / 100])
            << '\n';
}

}  // namespace
}  // namespace understory

int main(int argc, char** argv) { understory::Run({argv + 1, argv + argc}); }
