#include "server/decisions/decision_log.h"

#include <algorithm>
#include <utility>

#include "models/base/repeat.h"
#include "models/base/status.h"
#include "server/decisions/record.h"

namespace understory {
namespace {

constexpr std::chrono::minutes kBetweenSearches(10);  // For expired files.
// Calls wait meanwhile, and a long backlog removed at once would be taken for a stalled disk.
constexpr int kMostRemovalsInWrite = 4;
constexpr size_t kMostNotes = 100'000;

absl::Status CannotWriteError() {
  return absl::UnavailableError(
      "the server cannot write its decision log, so it answers nothing; try again shortly");
}

}  // namespace

absl::StatusOr<std::unique_ptr<DecisionLog>> DecisionLog::Open(Options options) {
  ASSIGN_OR_RETURN(auto chain, ChainWriter::Begin(options.folder));
  for (const std::string& name : MendTornFiles(options.folder)) {
    options.log({LogLine::Level::kWarning, "decisions_mended",
                 absl::StrCat(name, " ended in a torn record, which is now in ", name, ".torn")});
  }
  return std::unique_ptr<DecisionLog>(new DecisionLog(std::move(options), std::move(chain)));
}

DecisionLog::DecisionLog(Options options, std::unique_ptr<ChainWriter> chain)
    : options_(std::move(options)),
      chain_(std::move(chain)),
      watcher_(
          Repeat(options_.stall / 8,
                 [this] { ReleaseCalls(absl::DeadlineExceededError("the disk has stalled")); })),
      writer_([this] { WriteUntilStopped(); }) {}

DecisionLog::~DecisionLog() {
  const MutexLock lock(mutex_);
  notes_.push_back(RecordOfEvent({.kind = "stopped"}));
  stopping_ = true;
  wake_.notify_one();
}

absl::Status DecisionLog::status() const {
  const MutexLock lock(mutex_);
  return is_failing_ ? CannotWriteError() : absl::OkStatus();
}

void DecisionLog::Append(std::vector<std::string> records, Done done) {
  {
    const MutexLock lock(mutex_);
    if (!is_failing_) {
      std::ranges::move(records, std::back_inserter(records_));
      waiting_.push_back(std::move(done));
      return wake_.notify_one();
    }
  }
  std::move(done)(CannotWriteError());
}

void DecisionLog::Note(std::string record) {
  const MutexLock lock(mutex_);
  if (notes_.size() < kMostNotes) notes_.push_back(std::move(record));
  wake_.notify_one();
}

// Removals are recorded first, so that none is ever taken for a gap. A full disk must be able to
// empty itself all the same, so without a chain they wait among the notes.
absl::Status DecisionLog::RemoveOldFiles() {
  if (options_.retention.count() > 0 && expired_.empty() && Clock::now() >= next_search_) {
    next_search_ = Clock::now() + kBetweenSearches;
    std::ranges::move(FilesOlderThan(options_.retention, options_.folder),
                      std::back_inserter(expired_));
  }
  for (int i = 0; i < kMostRemovalsInWrite && !expired_.empty(); ++i) {
    const std::filesystem::path& path = expired_.front();
    const std::string detail = absl::StrCat(path.filename().native(), " ", LastDigestIn(path));
    const std::string record = RecordOfEvent({.kind = "removed", .detail = detail});
    if (chain_ == nullptr) {
      Note(record);
    } else {
      RETURN_IF_ERROR(chain_->Commit({{record}}));
    }
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
    expired_.pop_front();
  }
  return absl::OkStatus();
}

absl::Status DecisionLog::Write(const std::vector<std::string>& notes,
                                const std::vector<std::string>& records) {
  options_.before_write();
  RETURN_IF_ERROR(RemoveOldFiles());
  if (chain_ == nullptr) {
    ASSIGN_OR_RETURN(chain_, ChainWriter::Begin(options_.folder));
  }
  // Even an idle file must expire before the record of its predecessor's removal does.
  const bool is_stale =
      options_.retention.count() > 0 && Clock::now() - chain_->opened() > options_.retention / 2;
  if (chain_->bytes() >= options_.file_bytes || chain_->age() >= options_.file_age || is_stale) {
    RETURN_IF_ERROR(chain_->Rotate());
    LogDigest();
  }
  std::vector<std::string_view> all(notes.begin(), notes.end());
  all.insert(all.end(), records.begin(), records.end());
  if (all.empty()) return absl::OkStatus();
  const int64_t before = chain_->bytes();
  RETURN_IF_ERROR(chain_->Commit(all));
  committed_bytes_ += chain_->bytes() - before;
  return absl::OkStatus();
}

// A digest that is kept elsewhere shows if the chain before it is ever rewritten, or cut short.
void DecisionLog::LogDigest() const {
  options_.log({LogLine::Level::kInfo,
                "decisions_digest",
                absl::StrCat("the decision log has reached ", chain_->digest()),
                {{"file", chain_->path().filename()}, {"digest", chain_->digest()}}});
}

void DecisionLog::WriteUntilStopped() {
  for (bool is_last = false; !is_last;) {
    std::vector<std::string> notes, records;
    {
      const MutexLock lock(mutex_);
      const auto deadline =
          Clock::now() + std::chrono::duration_cast<Clock::duration>(options_.retry);
      while (!stopping_ && (chain_ == nullptr || (notes_.empty() && waiting_.empty())) &&
             mutex_.Wait(wake_, deadline)) {
      }
      is_last = stopping_;
      notes.swap(notes_);
      records.swap(records_);
      committing_.swap(waiting_);
      writing_since_ = Clock::now();
    }
    const absl::Status outcome = UnlessOutOfMemory([&] { return Write(notes, records); });
    records = {};
    if (!outcome.ok()) chain_ = nullptr;
    {
      const MutexLock lock(mutex_);
      if (!outcome.ok()) notes_.insert(notes_.begin(), notes.begin(), notes.end());
      writing_since_ = Clock::time_point::max();
    }
    ReleaseCalls(outcome);
  }
  if (chain_ != nullptr) LogDigest();
}

// Tells the waiting calls the outcome of a write. The watcher calls it with DEADLINE_EXCEEDED at
// short intervals, which is ignored unless the current write has run for longer than `stall`.
void DecisionLog::ReleaseCalls(const absl::Status& outcome) {
  std::vector<Done> released;
  bool changed = false;
  {
    const MutexLock lock(mutex_);
    if (absl::IsDeadlineExceeded(outcome) && Clock::now() - writing_since_ < options_.stall) return;
    changed = std::exchange(is_failing_, !outcome.ok()) != !outcome.ok();
    released.swap(committing_);
    if (is_failing_) {
      std::ranges::move(std::exchange(waiting_, {}), std::back_inserter(released));
      records_.clear();
    }
  }
  if (changed) {
    options_.log(outcome.ok()
                     ? LogLine{LogLine::Level::kInfo, "decisions_resumed",
                               "the decision log is being written again"}
                     : LogLine{LogLine::Level::kError, "decisions_failing",
                               absl::StrCat("calls are refused, since the decision log cannot be "
                                            "written: ",
                                            outcome.message())});
    options_.on_change();
  }
  for (Done& done : released) std::move(done)(outcome.ok() ? outcome : CannotWriteError());
}

}  // namespace understory
