#include "client/decisions/log_reader.h"

#include <algorithm>
#include <filesystem>

#include "client/files/row_files.h"
#include "google/protobuf/util/json_util.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/digest/sha256.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kNewestLogVersion = 1;
constexpr int64_t kMostListedFaults = 100;

bool IsLogFile(const fs::path& path) {
  return path.filename().string().starts_with("decisions-") && path.extension() == ".jsonl";
}

}  // namespace

bool IsDecisionLog(const std::string& path) {
  const std::vector<std::string> files = ListRowFiles({path}).value_or(std::vector<std::string>());
  const auto first = std::ranges::find_if(files, IsLogFile);
  std::string start(20, ' ');
  if (first != files.end()) std::ifstream(*first).read(start.data(), std::ssize(start));
  return start.starts_with(R"({"format_version":)");
}

absl::StatusOr<LogReader> LogReader::Open(const std::vector<std::string>& paths) {
  LogReader reader;
  for (const std::string& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      reader.is_whole_ = false;
      reader.files_.push_back(path);
      continue;
    }
    const size_t before = reader.files_.size();
    ASSIGN_OR_RETURN(const std::vector<std::string> files, ListRowFiles({path}));
    std::ranges::copy_if(files, std::back_inserter(reader.files_), IsLogFile);
    if (reader.files_.size() == before) {
      return Invalid(Printable(path), ": it holds no file named decisions-*.jsonl");
    }
  }
  // A shipper may have put them in folders by date.
  std::ranges::stable_sort(reader.files_, {}, [](const fs::path& path) { return path.filename(); });
  return reader;
}

std::string LogReader::place() const {
  return absl::StrCat(Printable(files_[opened_ - 1]), ", line ", line_number_);
}

void LogReader::AddFault(const std::string& what) {
  if (++fault_count_ <= kMostListedFaults) faults_.push_back(absl::StrCat(place(), ": ", what));
}

absl::StatusOr<bool> LogReader::NextLine() {
  while (!file_.is_open() || !std::getline(file_, line_)) {
    if (file_.bad()) return absl::ErrnoToStatus(errno, place());
    if (opened_ == files_.size()) return false;
    file_ = std::ifstream(files_[opened_++]);
    if (!file_.is_open()) return absl::ErrnoToStatus(errno, Printable(files_[opened_ - 1]));
    line_number_ = 0;
    last_chain_ = nullptr;
  }
  ++line_number_;
  if (line_.ends_with('\r')) line_.pop_back();
  return true;
}

bool LogReader::Check(const v1::DecisionRecord& record) {
  const std::string end = absl::StrCat(R"(,"digest":")", record.digest(), "\"}");
  if (!line_.ends_with(end) ||
      Sha256({std::string_view(line_).substr(0, line_.size() - end.size())}) != record.digest()) {
    return false;
  }
  Chain& chain = chains_[record.writer()];
  if (chain.sequence == 0) {
    chain.missing_before = record.previous();
    chain.first_place = place();
  } else if (record.sequence() <= chain.sequence) {
    AddFault(absl::StrCat("record ", record.sequence(), " is repeated, or out of order"));
  } else if (record.sequence() > chain.sequence + 1 && !chain.digest.empty()) {
    AddFault(absl::StrCat("a gap of ", Count(record.sequence() - chain.sequence - 1, "record"),
                          " comes before it"));
  } else if (record.previous() != chain.digest && !chain.digest.empty()) {
    AddFault("the record before it was replaced");
  }
  chain.sequence = record.sequence();
  chain.digest = record.digest();
  chain.last_kind = record.kind();
  last_chain_ = &chain;
  if (record.kind() == "removed") {
    removed_[record.detail().substr(record.detail().rfind(' ') + 1)] =
        absl::StrCat(Printable(record.time()), ", says ", place());
  }
  return true;
}

// No reader takes such a line for a record, and none can follow one that closed its file.
bool LogReader::IsTorn() const {
  google::protobuf::Value any;
  const std::string kind = last_chain_ != nullptr ? last_chain_->last_kind : "";
  constexpr size_t kDigestBytes = 77;  // With its key, and the record's last brace.
  const size_t digest = line_.find(R"(,"digest":")");
  const bool holds_record = digest != std::string::npos && digest + kDigestBytes <= line_.size();
  return file_.eof() && !holds_record && kind != "stopped" && kind != "rotated" &&
         !google::protobuf::util::JsonStringToMessage(line_, &any).ok();
}

absl::StatusOr<bool> LogReader::Next(v1::DecisionRecord& record) {
  while (true) {
    ASSIGN_OR_RETURN(const bool more, NextLine());
    if (!more) return false;
    if (line_.empty()) continue;
    record.Clear();
    const bool is_json =
        google::protobuf::util::JsonStringToMessage(line_, &record, {.ignore_unknown_fields = true})
            .ok();
    if (record.format_version() > kNewestLogVersion) {
      return Invalid(place(), ": it is of format ", record.format_version(),
                     ", which needs a newer release");
    }
    if (is_json && Check(record)) return true;
    if (IsTorn()) {
      remarks_.push_back(place() + ": the last record is torn, so its call was never answered");
      continue;
    }
    AddFault(is_json ? "it was edited, since it does not match its digest" : "it is not a record");
    if (last_chain_ != nullptr) last_chain_->digest.clear();
    // An edited record is still worth comparing with what the model gives.
    if (is_json) return true;
  }
}

std::vector<std::string> LogReader::Faults() const {
  std::vector<std::string> faults = faults_;
  if (fault_count_ > kMostListedFaults) {
    faults.push_back(absl::StrCat("and ", fault_count_ - kMostListedFaults, " more"));
  }
  for (const auto& [writer, chain] : chains_) {
    if (is_whole_ && !chain.missing_before.empty() && !removed_.contains(chain.missing_before)) {
      faults.push_back(chain.first_place +
                       ": the records before it are missing, and no retention removed them");
    }
  }
  return faults;
}

std::vector<std::string> LogReader::Remarks() const {
  std::vector<std::string> remarks = remarks_;
  for (const auto& [writer, chain] : chains_) {
    if (const auto found = removed_.find(chain.missing_before);
        !chain.missing_before.empty() && found != removed_.end()) {
      remarks.push_back(absl::StrCat(
          chain.first_place, ": a retention removed the records before it at ", found->second));
    }
    if (chain.last_kind == "stopped" || chain.digest.empty()) continue;
    remarks.push_back(
        absl::StrCat("the chain ", Printable(writer),
                     " has no end here, as when its server is running or was killed; it reaches ",
                     chain.digest));
  }
  return remarks;
}

}  // namespace understory
