// Keeps web pages from using a visitor's browser to reach a server that only the visitor can.
//
// A page on another site sends its Origin, which is refused. A page can also point its own name at
// 127.0.0.1, and then sends that name as Host. So a port on loopback takes only the names it knows.
// One on a network must take any name, unless the request is from a browser.
#pragma once

#include <string>
#include <vector>

#include "server/http/listener.h"

namespace understory::http {

struct BrowserGuard {
  // PERMISSION_DENIED, with the flag that would allow it.
  absl::Status Check(const Request& request) const;
  // Whether it comes from one of `origins`, and so gets the headers of CORS.
  bool IsWelcome(const Request& request) const;

  bool on_loopback = true;
  bool has_tls = false;  // A borrowed name would then fail on the certificate.
  std::vector<std::string> hosts;
  std::vector<std::string> origins;
};

}  // namespace understory::http
