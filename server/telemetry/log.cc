#include "server/telemetry/log.h"

#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "models/base/mutex.h"
#include "models/base/text.h"

namespace understory {
namespace {

constexpr size_t kMostWaitingBytes = 1 << 20;

const char* NameOf(LogLine::Level level) {
  constexpr const char* kNames[] = {"info", "warning", "error"};
  return kNames[static_cast<int>(level)];
}

std::string Stamp(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", time, absl::UTCTimeZone());
}

void WriteAll(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
    if (written < 0 && errno != EINTR) return;
    if (written > 0) text.remove_prefix(written);
  }
}

}  // namespace

std::string AsJson(const LogLine& line, absl::Time time) {
  std::string text =
      absl::StrCat(R"({"time":")", Stamp(time), R"(","level":")", NameOf(line.level),
                   R"(","event":")", line.event, R"(","message":)", JsonString(line.message));
  for (const auto& [key, value] : line.fields) {
    if (!value.empty()) absl::StrAppend(&text, ",\"", key, "\":", JsonString(value));
  }
  return text + "}\n";
}

std::string AsText(const LogLine& line, absl::Time time) {
  std::string text =
      absl::StrCat(Stamp(time), " ", NameOf(line.level), " ", Printable(line.message));
  // The other fields repeat what the message says.
  for (const auto& [key, value] : line.fields) {
    if (!value.empty() && (key == "request_id" || key == "traceparent")) {
      absl::StrAppend(&text, " ", key, "=", JsonString(value));
    }
  }
  return text + "\n";
}

struct LogWriter::Shared {
  std::string Format(const LogLine& line) const {
    return (json ? AsJson : AsText)(line, absl::Now());
  }

  void Drain() {
    const MutexLock lock(mutex);
    for (;;) {
      while (!closed && waiting.empty()) mutex.Wait(changed);
      if (waiting.empty()) break;
      std::string text = std::exchange(waiting, {});
      if (const int64_t count = std::exchange(dropped, 0); count > 0) {
        text += Format({LogLine::Level::kWarning, "log_dropped",
                        absl::StrCat(Count(count, "line"), " could not be logged in time")});
      }
      mutex.Unlock();
      WriteAll(text);
      mutex.Lock();
    }
    drained = true;
    changed.notify_all();
  }

  bool json = false;
  Mutex mutex;
  std::condition_variable changed;
  std::string waiting ABSL_GUARDED_BY(mutex);
  int64_t dropped ABSL_GUARDED_BY(mutex) = 0;
  bool closed ABSL_GUARDED_BY(mutex) = false;
  bool drained ABSL_GUARDED_BY(mutex) = false;
};

LogWriter::LogWriter(bool json) : shared_(std::make_shared<Shared>(json)) {
  std::thread([shared = shared_] { shared->Drain(); }).detach();
}

LogWriter::~LogWriter() {
  const MutexLock lock(shared_->mutex);
  shared_->closed = true;
  shared_->changed.notify_all();
  const Mutex::Time deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (!shared_->drained && shared_->mutex.Wait(shared_->changed, deadline)) {
  }
}

void LogWriter::Write(const LogLine& line) const {
  const std::string text = shared_->Format(line);
  const MutexLock lock(shared_->mutex);
  if (shared_->waiting.size() < kMostWaitingBytes) {
    shared_->waiting += text;
  } else {
    ++shared_->dropped;
  }
  shared_->changed.notify_all();
}

}  // namespace understory
