// The page at /, whose files are in page/ and are built into the binary. They hold nothing about
// any model, so they need no token; the calls that the page makes do.
#include "absl/strings/match.h"
#include "server/http/route.h"

namespace understory::http {
namespace {

struct PageFile {
  std::string_view name;
  std::string_view text;
};

constexpr PageFile kPageFiles[] = {
#include "server/http/page_files.inc"
};

// Nothing comes from elsewhere, nothing inline runs, and no text can become markup.
constexpr char kContentPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

Reply ReplyWith(const PageFile& file) {
  return {.body = std::string(file.text),
          .type = file.name.ends_with(".html")  ? "text/html; charset=utf-8"
                  : file.name.ends_with(".css") ? "text/css; charset=utf-8"
                  : file.name.ends_with(".svg") ? "image/svg+xml"
                                                : "text/javascript; charset=utf-8",
          .headers = {{"Content-Security-Policy", kContentPolicy}}};
}

// In KServe's V1, / tells whether the server lives. Its SDK expects JSON without saying so.
bool AsksIfAlive(const Request& request) {
  const std::string_view accepted = request.Header("accept");
  return !absl::StrContains(accepted, "text/html") &&
         (absl::StrContains(accepted, "application/json") ||
          request.Header("user-agent").starts_with("python-httpx/"));
}

}  // namespace

void AddPageRoutes(const Offer& offer, Routes& routes) {
  for (const PageFile& file : kPageFiles) {
    const bool is_root = file.name == "index.html";
    const auto answer = [&offer, &file,
                         is_root](const Incoming& incoming) -> absl::StatusOr<Reply> {
      if (!offer.facts.is_live()) return absl::UnavailableError("the server is not ready");
      if (is_root && AsksIfAlive(incoming.request)) {
        return Reply{.body = "{\"status\":\"alive\"}\n"};
      }
      return ReplyWith(file);
    };
    routes.push_back({.verb = "GET",
                      .path = is_root ? "/" : absl::StrCat("/page/", file.name),
                      .answer = answer,
                      .access = Access::kProbe});
  }
}

}  // namespace understory::http
