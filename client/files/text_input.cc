#include "client/files/text_input.h"

#include <iconv.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "utf8_validity.h"

namespace understory {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)

constexpr size_t kChunkBytes = 1 << 18;
constexpr size_t kLongestCharacter = 4;

// What the file is, if its first bytes show that it is not text.
std::string_view BinaryKindOf(std::string_view start) {
  if (start.starts_with("PK\3\4")) {
    if (absl::StrContains(start, "opendocument.spreadsheet")) return "an OpenDocument spreadsheet";
    const bool is_excel =
        absl::StrContains(start, "xl/work") || absl::StrContains(start, "[Content_Types].xml");
    return is_excel ? "an Excel workbook" : "a zip archive";
  }
  if (start.starts_with("\xd0\xcf\x11\xe0")) return "an Excel workbook";
  if (!absl::StrContains(start, '\0')) return "";  // A header could start as the rest do.
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"PAR1", "a Parquet file"},
      {"ARROW1", "an Arrow file"},
      {"\x93NUMPY", "a NumPy array"},
      {"BZh", "a bzip2 archive"},
      {"\xfd"
       "7zXZ\0"sv,
       "an xz archive"},
      {"\x28\xb5\x2f\xfd", "a Zstandard archive"}};
  for (const auto& [signature, kind] : kSignatures) {
    if (start.starts_with(signature)) return kind;
  }
  return "";
}

// The encoding that a byte-order mark names, other than UTF-8.
std::string MarkedEncodingOf(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv) || start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ? "UTF-16" : "";
}

int64_t CountLineEnds(std::string_view text) {
  return std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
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

absl::StatusOr<TextInput> TextInput::Of(std::string_view bytes, const std::string& encoding) {
  TextInput input;
  input.unread_ = bytes;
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
  return absl::OkStatus();
}

absl::StatusOr<size_t> TextInput::Read(char* into, size_t most) {
  if (file_ == nullptr) {
    unread_.remove_prefix(unread_.copy(into, most));
    return most;
  }
  const int got = gzread(file_.get(), into, most);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) return Invalid(std::generic_category().message(errno));
  if (error != Z_OK) return Invalid("its gzip data is truncated or damaged");
  return got;
}

absl::Status TextInput::Fill() {
  text_.erase(0, position_);
  next_feed_ -= std::min(next_feed_, std::exchange(position_, 0));
  const size_t kept = raw_.size();
  raw_.resize(kept + (file_ != nullptr ? kChunkBytes : std::min(kChunkBytes, unread_.size())));
  ASSIGN_OR_RETURN(const size_t got, Read(raw_.data() + kept, raw_.size() - kept));
  raw_.resize(kept + got);
  ended_ = got < kChunkBytes;

  if (std::exchange(started_, true)) return Decode();
  if (const std::string_view kind = BinaryKindOf(raw_); !kind.empty()) {
    if (kind.ends_with("file")) {
      return Invalid("it is ", kind, ", which is read only by its path, and not piped or gzipped");
    }
    return Invalid("it is ", kind, ", which is not read; ",
                   kind.ends_with("archive") ? "unpack it" : "save its rows as CSV");
  }
  // A byte-order mark outranks --encoding, which may be meant for the command's other files.
  if (!MarkedEncodingOf(raw_).empty()) RETURN_IF_ERROR(ConvertFrom(MarkedEncodingOf(raw_)));
  if (raw_.starts_with("\xef\xbb\xbf")) {
    converter_.reset();
    encoding_ = "UTF-8";
  }
  if (converter_ == nullptr && absl::StrContains(raw_, '\0')) {
    return Invalid("it is not text; save it as CSV, or if it is UTF-16 pass --encoding UTF-16LE");
  }
  RETURN_IF_ERROR(Decode());
  if (text_.starts_with("\xef\xbb\xbf")) position_ = 3;
  return absl::OkStatus();
}

// Moves all the whole characters from raw_ to text_.
absl::Status TextInput::Decode() {
  char* in = raw_.data();
  size_t in_left = raw_.size();
  if (converter_ == nullptr) {
    const size_t valid = utf8_range::SpanStructurallyValid(raw_);
    text_.append(in, valid);
    in_left -= valid;
  } else {
    size_t out_left = kLongestCharacter * in_left;
    text_.resize(text_.size() + out_left);
    char* out = text_.data() + text_.size() - out_left;
    iconv(converter_.get(), &in, &in_left, &out, &out_left);  // It stops at what it cannot convert.
    text_.resize(text_.size() - out_left);
  }
  raw_.erase(0, raw_.size() - in_left);
  // The end of a chunk may have cut a character short.
  if (in_left == 0 || (!ended_ && in_left < kLongestCharacter)) return absl::OkStatus();
  return Invalid("line ", line_number_ + 1 + CountLineEnds(text_), " is not valid ", encoding_,
                 "; name the file's encoding, as in --encoding Windows-1252");
}

void TextInput::Skip(size_t bytes) {
  line_number_ += CountLineEnds(std::string_view(text_).substr(position_, bytes));
  position_ += bytes;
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
