#include "client/files/text_input.h"

#include <iconv.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

constexpr size_t kChunkBytes = 1 << 18;

// Without a character that the end of a chunk may have cut short.
std::string_view WithoutLastCharacter(std::string_view bytes) {
  for (int i = 0; i < 4 && !bytes.empty() && !absl::ascii_isascii(bytes.back()); ++i) {
    const bool is_first_byte = (bytes.back() & 0xc0) != 0x80;
    bytes.remove_suffix(1);
    if (is_first_byte) break;
  }
  return bytes;
}

}  // namespace

void TextInput::Close::operator()(gzFile_s* file) const { gzclose(file); }
void TextInput::Close::operator()(void* converter) const { iconv_close(converter); }

absl::StatusOr<TextInput> TextInput::Open(const std::string& path, const std::string& encoding) {
  TextInput input;
  input.file_.reset(path == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rb"));
  if (input.file_ == nullptr) return Invalid(std::generic_category().message(errno));
  if (!encoding.empty()) RETURN_IF_ERROR(input.ConvertFrom(encoding));
  return input;
}

int64_t TextInput::bytes_read() const { return gzoffset(file_.get()); }

absl::Status TextInput::ConvertFrom(std::string encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return Invalid("this system cannot convert from the encoding ", Quote(encoding));
  }
  converter_.reset(converter);
  encoding_ = std::move(encoding);
  encoding_known_ = true;
  return absl::OkStatus();
}

absl::Status TextInput::Fill() {
  text_.erase(0, position_);
  next_feed_ -= std::min(next_feed_, std::exchange(position_, 0));
  const size_t kept = raw_.size();
  raw_.resize(kept + kChunkBytes);
  const int got = gzread(file_.get(), raw_.data() + kept, kChunkBytes);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) return Invalid(std::generic_category().message(errno));
  if (error != Z_OK) return Invalid("its gzip data is truncated or damaged");
  raw_.resize(kept + got);
  ended_ = std::cmp_less(got, kChunkBytes);

  const bool at_start = !std::exchange(started_, true);
  if (at_start && !encoding_known_ &&
      (raw_.starts_with("\xff\xfe") || raw_.starts_with("\xfe\xff"))) {
    RETURN_IF_ERROR(ConvertFrom("UTF-16"));
  }
  RETURN_IF_ERROR(Decode());
  if (at_start && text_.starts_with("\xef\xbb\xbf")) position_ = 3;
  if (at_start && text_.find('\0') != std::string::npos) {
    return Invalid("it is not text; save it as CSV, or if it is UTF-16 pass --encoding UTF-16LE");
  }
  return absl::OkStatus();
}

absl::Status TextInput::Decode() {
  if (converter_ == nullptr) {
    const std::string_view whole = ended_ ? std::string_view(raw_) : WithoutLastCharacter(raw_);
    char bits = 0;
    if (!encoding_known_) {
      for (const char byte : whole) bits |= byte;
    }
    if (absl::ascii_isascii(bits) || IsUtf8(whole)) {
      encoding_known_ = encoding_known_ || !absl::ascii_isascii(bits);
      text_ += whole;
      raw_.erase(0, whole.size());
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(ConvertFrom("Windows-1252"));
  }
  char* in = raw_.data();
  size_t in_left = raw_.size();
  size_t out_left = 4 * in_left;
  text_.resize(text_.size() + out_left);
  char* out = text_.data() + text_.size() - out_left;
  const bool failed = iconv(converter_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX &&
                      (errno != EINVAL || ended_);
  text_.resize(text_.size() - out_left);
  raw_.erase(0, raw_.size() - in_left);
  if (!failed) return absl::OkStatus();
  return Invalid("line ", line_number_ + 1 + std::ranges::count(text_, '\n'), " is not valid ",
                 encoding_, "; name the file's encoding with --encoding");
}

absl::StatusOr<std::string_view> TextInput::Peek(size_t bytes) {
  while (!ended_ && text_.size() - position_ < bytes) RETURN_IF_ERROR(Fill());
  return std::string_view(text_).substr(position_);
}

absl::StatusOr<bool> TextInput::ReadLine(std::string_view& line) {
  for (size_t searched = 0;;) {
    const std::string_view text = text_;
    next_feed_ = std::min(text.find('\n', std::max(next_feed_, position_)), text.size());
    const size_t end =
        std::min(text.substr(0, next_feed_).find('\r', position_ + searched), next_feed_);
    // A CR at the very end may yet be followed by its LF.
    if (!ended_ && end + (end < next_feed_ ? 1 : 0) >= text.size()) {
      searched = end - position_;
      if (searched > kLongestLine) {
        return Invalid("line ", line_number_ + 1, " is longer than the limit of 64 MiB");
      }
      RETURN_IF_ERROR(Fill());
      continue;
    }
    if (position_ == text.size()) return false;
    line = text.substr(position_, end - position_);
    position_ = std::min(text.size(), end + (text.substr(end).starts_with("\r\n") ? 2 : 1));
    ++line_number_;
    return true;
  }
}

}  // namespace understory
