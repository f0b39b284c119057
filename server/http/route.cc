#include "server/http/route.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "models/base/status.h"

namespace understory::http {
namespace {

std::string Unescaped(std::string_view text) {
  std::string plain;
  for (std::string byte; !text.empty();) {
    const bool is_escape =
        text.size() > 2 && text[0] == '%' && absl::HexStringToBytes(text.substr(1, 2), &byte);
    plain += is_escape ? byte[0] : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return plain;
}

}  // namespace

absl::StatusOr<const Json*> Incoming::ParseJson(size_t bytes) {
  const std::string_view text = std::string_view(request.body).substr(0, bytes);
  RETURN_IF_ERROR(claim(ParsedBytes(text)));
  RETURN_IF_ERROR(ParseObject(std::span(request.body).first(text.size()), json));
  return &json;
}

std::string Incoming::Query(std::string_view name) const {
  const std::pair<std::string_view, std::string_view> target =
      absl::StrSplit(request.target, absl::MaxSplits('?', 1));
  for (std::string_view pair : absl::StrSplit(target.second, '&')) {
    if (absl::ConsumePrefix(&pair, name) && absl::ConsumePrefix(&pair, "=")) return Unescaped(pair);
  }
  return "";
}

const Method& Offer::MethodNamed(std::string_view name) const {
  for (const Service& service : services) {
    const auto found = std::ranges::find(service.methods, name, &Method::name);
    if (found != service.methods.end()) return *found;
  }
  std::abort();
}

std::optional<std::vector<std::string>> Match(std::string_view pattern, std::string_view path) {
  std::vector<std::string> parts;
  for (size_t star = 0; (star = pattern.find('*')) != pattern.npos;) {
    if (!absl::ConsumePrefix(&path, pattern.substr(0, star))) return std::nullopt;
    pattern.remove_prefix(star + 1);
    const std::string_view suffix = pattern.substr(0, pattern.find('/'));
    const std::string_view segment = path.substr(0, path.find('/'));
    std::string part = Unescaped(segment);
    if (part.size() <= suffix.size() || !part.ends_with(suffix)) return std::nullopt;
    part.resize(part.size() - suffix.size());
    parts.push_back(std::move(part));
    pattern.remove_prefix(suffix.size());
    path.remove_prefix(segment.size());
  }
  return pattern == path ? std::optional(parts) : std::nullopt;
}

}  // namespace understory::http
