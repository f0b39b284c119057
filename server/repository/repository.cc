#include "server/repository/repository.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

using Pinned = absl::StatusOr<std::shared_ptr<const ServedModel>>;

constexpr char kHowToList[] = "`understory list` or the ListModels call shows which there are";

Pinned PinVersion(std::string_view name, uint32_t number, const Repository::Version& version) {
  if (version.model != nullptr) return version.model;
  const std::string which = absl::StrCat("version ", number, " of ", Quote(name));
  return version.error.ok()
             ? absl::NotFoundError(which + " was unloaded; the LoadModel call brings it back")
             : absl::FailedPreconditionError(
                   absl::StrCat(which, " failed to load: ", version.error.message()));
}

// A version that is only a shadow must answer no one who has not named it.
bool IsOnlyShadow(const Repository::Entry& entry, uint32_t number) {
  const auto labels = std::views::values(entry.labels);
  return std::ranges::any_of(labels, [&](const Label& each) { return each.shadow == number; }) &&
         std::ranges::none_of(labels,
                              [&](const Label& each) { return each.shares.contains(number); });
}

bool IsDigest(std::string_view suffix) {
  constexpr size_t kFewestDigits = 12;
  return suffix.size() >= kFewestDigits && suffix.size() <= 64 &&
         std::ranges::all_of(suffix, absl::ascii_isxdigit);
}

Pinned PinIn(const Repository::Entry& entry, const ModelName& wanted, std::string_view key) {
  if (entry.versions.empty()) return PinVersion(wanted.name, 0, {.error = entry.error});
  const auto& [newest, newest_version] = *entry.versions.rbegin();
  if (!wanted.suffix) {
    for (const auto& [number, version] : std::views::reverse(entry.versions)) {
      if (version.model != nullptr && version.held_back.empty() && !IsOnlyShadow(entry, number)) {
        return version.model;
      }
    }
    return PinVersion(wanted.name, newest, newest_version);
  }
  const auto label = entry.labels.find(*wanted.suffix);
  if (label == entry.labels.end() && IsDigest(*wanted.suffix)) {
    for (const auto& [number, version] : std::views::reverse(entry.versions)) {
      const auto& model = version.model;
      if (model && absl::StartsWithIgnoreCase(model->id().sha256(), *wanted.suffix)) return model;
    }
    if (!wanted.version) {
      return absl::NotFoundError(
          absl::StrCat(Quote(wanted.name), " has no version with the digest ", *wanted.suffix));
    }
  }
  const std::optional<uint32_t> number =
      label != entry.labels.end() ? label->second.VersionFor(wanted.name, key) : wanted.version;
  const auto found = number ? entry.versions.find(*number) : entry.versions.end();
  if (found != entry.versions.end()) return PinVersion(wanted.name, found->first, found->second);
  return absl::NotFoundError(absl::StrCat(Quote(wanted.name), " has no version ",
                                          number ? "" : "or label ", Quote(*wanted.suffix),
                                          "; its newest is ", newest));
}

}  // namespace

ModelName ModelName::Parse(std::string_view text) {
  ModelName parsed{text.substr(0, text.find(':'))};
  if (parsed.name.size() == text.size()) return parsed;
  const std::string_view suffix = text.substr(parsed.name.size() + 1);
  parsed.suffix = suffix;
  uint32_t version = 0;
  if (std::ranges::all_of(suffix, absl::ascii_isdigit) && absl::SimpleAtoi(suffix, &version)) {
    parsed.version = version;
  }
  return parsed;
}

std::string ModelName::Join(std::string_view name, std::string_view suffix) {
  return absl::StrCat(name, suffix.empty() ? "" : ":", suffix);
}

Pinned Repository::Pin(std::string_view model, std::string_view key) const {
  if (model.empty()) return Invalid("the request names no model; ", kHowToList);
  const ModelName wanted = ModelName::Parse(model);
  const MutexLock lock(mutex_);
  const auto found = entries_.find(wanted.name);
  if (found != entries_.end()) return PinIn(*found->second, wanted, key);
  return absl::NotFoundError(
      absl::StrCat("there is no model named ", Quote(wanted.name), "; ", kHowToList));
}

Repository::Shadow Repository::ShadowOf(std::string_view model) const {
  const ModelName wanted = ModelName::Parse(model);
  if (!wanted.suffix || wanted.version) return {};
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(wanted.name);
  if (entry == entries_.end()) return {};
  const auto label = entry->second->labels.find(*wanted.suffix);
  if (label == entry->second->labels.end() || !label->second.shadow) return {};
  const auto version = entry->second->versions.find(*label->second.shadow);
  if (version == entry->second->versions.end()) return {};
  return {version->second.model, label->second.shadow_share};
}

std::vector<std::shared_ptr<const ServedModel>> Repository::PinAll(
    std::optional<std::string_view> name) const {
  std::vector<std::shared_ptr<const ServedModel>> models;
  const MutexLock lock(mutex_);
  for (const auto& [model, entry] : entries_) {
    for (const auto& [number, version] : entry->versions) {
      if (version.model != nullptr && model == name.value_or(model)) {
        models.push_back(version.model);
      }
    }
  }
  return models;
}

std::vector<v1::ModelStatus> Repository::Statuses(std::optional<std::string_view> name) const {
  std::vector<v1::ModelStatus> statuses;
  const auto add = [&](const std::string& model, uint32_t number, const Version& version) {
    v1::ModelStatus& status = statuses.emplace_back();
    if (version.model != nullptr) *status.mutable_model() = version.model->id();
    status.mutable_model()->set_name(model);
    status.mutable_model()->set_version(number);
    status.set_error(version.error.message());
    status.set_held_back(version.held_back);
    status.set_serving(version.model != nullptr);
  };
  const MutexLock lock(mutex_);
  for (const auto& [model, entry] : entries_) {
    if (name && model != *name) continue;
    if (!entry->error.ok()) add(model, 0, {.error = entry->error});
    for (const auto& [number, version] : entry->versions) {
      add(model, number, version);
      for (const auto& [label, labelled] : entry->labels) {
        if (labelled.shares.contains(number)) statuses.back().add_labels(label);
      }
    }
  }
  return statuses;
}

absl::Status Repository::CheckReady(bool with_labels) const {
  const MutexLock lock(mutex_);
  bool serves = false;
  for (const auto& [name, entry] : entries_) {
    if (with_labels) RETURN_IF_ERROR(At(entry->label_error, name));
    for (const auto& [number, version] : entry->versions) serves |= version.model != nullptr;
    if (serves && !with_labels) break;
  }
  return serves ? absl::OkStatus() : absl::UnavailableError("no model is being served");
}

void Repository::Publish(const std::string& name, std::shared_ptr<const Entry> entry) {
  // The old entry is left in `entry`, so that its models are freed outside the lock.
  const MutexLock lock(mutex_);
  std::swap(entries_[name], entry);
  if (entries_[name] == nullptr) entries_.erase(name);
}

}  // namespace understory
