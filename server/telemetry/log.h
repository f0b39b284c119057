// The server's log. No line may hold a row's value or a token.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"

namespace understory {

struct LogLine {
  enum class Level : uint8_t { kInfo, kWarning, kError };

  Level level = Level::kInfo;
  std::string_view event;  // A literal, such as "model_loaded".
  std::string message;     // For people.
  std::vector<std::pair<std::string_view, std::string>> fields;  // Empty values are left out.
};

using Log = std::function<void(const LogLine&)>;

// One line each, with its newline.
std::string AsJson(const LogLine& line, absl::Time time);
std::string AsText(const LogLine& line, absl::Time time);

// Writes to standard error on a thread of its own, so that a slow reader never holds up a call.
// Lines that come while a megabyte is waiting are dropped, and counted in a later line. Safe to use
// concurrently.
class LogWriter {
 public:
  explicit LogWriter(bool json);
  // Waits a second at most for the last lines.
  ~LogWriter();

  void Write(const LogLine& line) const;

 private:
  struct Shared;
  const std::shared_ptr<Shared> shared_;
};

}  // namespace understory
