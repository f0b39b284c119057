#include "server/security/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {

Tokens::Tokens(const std::filesystem::path& path, Log log)
    : file_(
          "tokens", {path},
          [this, path](const std::vector<std::string>& contents) {
            return At(Adopt(contents[0]), Printable(path.string()));
          },
          std::move(log)) {}

absl::StatusOr<std::unique_ptr<Tokens>> Tokens::Open(const std::filesystem::path& path, Log log) {
  std::unique_ptr<Tokens> tokens(new Tokens(path, std::move(log)));
  RETURN_IF_ERROR(tokens->file_.Open());
  return tokens;
}

Tokens::Digest Tokens::DigestOf(std::string_view token) {
  Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::Status Tokens::Adopt(std::string_view text) {
  std::vector<std::pair<Digest, std::string>> named;
  int number = 0;
  for (const std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    ++number;
    std::string_view token = absl::StripAsciiWhitespace(line);
    if (token.empty() || token[0] == '#') continue;
    std::string name = absl::StrCat("the token on line ", number);
    if (const size_t colon = token.find(": "); colon != token.npos && colon > 0) {
      name = Printable(token.substr(0, colon));
      token = absl::StripAsciiWhitespace(token.substr(colon + 1));
    }
    if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
      return Invalid(
          "line ", number,
          ": a token is printable ASCII with no spaces, alone on its line or after \"NAME: \"");
    }
    named.emplace_back(DigestOf(token), std::move(name));
  }
  // Emptying the file later on revokes them all.
  if (named.empty() && !opened_) return Invalid("it holds no token; put one on each line");
  opened_ = true;
  const MutexLock lock(mutex_);
  named_ = std::move(named);
  return absl::OkStatus();
}

std::string Tokens::NameOf(std::string_view token) {
  const Digest offered = DigestOf(token);
  const MutexLock lock(mutex_);
  std::string_view found;
  for (const auto& [digest, name] : named_) {
    if (CRYPTO_memcmp(digest.data(), offered.data(), digest.size()) == 0) found = name;
  }
  return std::string(found);
}

}  // namespace understory
