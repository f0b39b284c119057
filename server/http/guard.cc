#include "server/http/guard.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "models/base/text.h"

namespace understory::http {
namespace {

bool IsAmong(std::string_view name, const std::vector<std::string>& names) {
  return std::ranges::any_of(names,
                             [&](const auto& each) { return absl::EqualsIgnoreCase(each, name); });
}

// Whether nobody could have pointed it at this machine through DNS.
bool IsFixedName(const std::string& name) {
  in_addr ignored{};
  return name.empty() || (name.starts_with('[') && name.ends_with(']')) ||
         absl::EqualsIgnoreCase(name, "localhost") ||
         inet_pton(AF_INET, name.c_str(), &ignored) == 1;
}

// Browsers always send Accept-Language, and send Sec-Fetch-Mode only to HTTPS and to localhost. A
// page can neither drop the first nor add the second. Node's fetch sends both.
bool IsFromInsecurePage(const Request& request) {
  return request.Find("accept-language") != nullptr && request.Find("sec-fetch-mode") == nullptr;
}

}  // namespace

bool BrowserGuard::IsWelcome(const Request& request) const {
  return IsAmong(request.Header("origin"), origins);
}

absl::Status BrowserGuard::Check(const Request& request) const {
  const std::string_view host = request.Header("host");
  const std::string name(host.ends_with(']') ? host : host.substr(0, host.rfind(':')));
  const bool is_known = has_tls || IsFixedName(name) || IsAmong(name, hosts);
  if (!is_known && (on_loopback || IsFromInsecurePage(request))) {
    return absl::PermissionDeniedError(absl::StrCat("this server does not go by the name ",
                                                    Quote(name), "; add it to --allow-hosts"));
  }
  const std::string* origin = request.Find("origin");
  if (origin == nullptr || IsWelcome(request) ||
      (is_known &&
       absl::EqualsIgnoreCase(*origin, absl::StrCat(has_tls ? "https://" : "http://", host)))) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(absl::StrCat(
      "pages at ", Quote(*origin), " may not call this server; add that to --allow-origins"));
}

}  // namespace understory::http
