// Reads a file or standard input as lines of UTF-8, in constant memory.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace understory {

// Gzip is unpacked. Text is UTF-8 unless the caller or a byte-order mark says otherwise. Lines end
// in LF, CRLF or CR.
class TextInput {
 public:
  static constexpr size_t kLongestLine = 64 << 20;

  // "-" is standard input. `encoding` is a name that iconv knows, or empty.
  static absl::StatusOr<TextInput> Open(const std::string& path, const std::string& encoding);
  // Text in memory, which must outlive it. It is not unpacked.
  static absl::StatusOr<TextInput> Of(std::string_view bytes, const std::string& encoding);

  // Returns at least `bytes` of unread text, or all that is left. Valid until the next call.
  absl::StatusOr<std::string_view> Peek(size_t bytes);

  // Consumes the first `bytes` of what Peek returned.
  void Skip(size_t bytes);

  // Returns false at the end. The line has no terminator, and is valid until the next call.
  absl::StatusOr<bool> ReadLine(std::string_view& line);

  // The number of the line last read or passed, from 1.
  int64_t line_number() const { return line_number_; }
  // The offset in the file itself, which counts compressed bytes if it is gzipped.
  int64_t bytes_read() const;

 private:
  struct Close {
    void operator()(gzFile_s* file) const;
    void operator()(void* converter) const;
  };

  absl::StatusOr<size_t> Read(char* into, size_t most);
  absl::Status Fill();
  absl::Status ConvertFrom(std::string encoding);
  absl::Status Decode();

  std::unique_ptr<gzFile_s, Close> file_;
  std::string_view unread_;  // In place of a file.
  std::unique_ptr<void, Close> converter_;
  std::string encoding_ = "UTF-8";
  bool started_ = false;
  bool ended_ = false;
  std::string raw_;  // Read but not yet decoded.
  std::string text_;
  size_t position_ = 0;
  size_t next_feed_ = 0;  // There is no LF from position_ up to here.
  int64_t line_number_ = 0;
};

}  // namespace understory
