#include "server/repository/loader.h"

#include <algorithm>
#include <ranges>

#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/bundle/fil_config.h"
#include "models/bundle/versioned_json.h"

namespace understory {
namespace {

// Reading a bundle takes up to this many times its files' size, for a moment.
constexpr int64_t kReadingFactor = 4;

ServedModel::Loaded LoadBundle(const VersionFolder& folder, const v1::ModelVersion& id,
                               const Loader::Options& options) {
  RETURN_IF_ERROR(folder.error);
  const std::string place = Printable(folder.path.string());
  Reservation reading(options.resources.memory);
  RETURN_IF_ERROR(
      At(reading.Resize(kReadingFactor * folder.fingerprint.bytes), place, ": to be read"));
  ASSIGN_OR_RETURN(const std::optional<FilConfig> fil, FilConfig::Read(folder.path.parent_path()));
  const int64_t room =
      options.resources.memory ? options.resources.memory->left() + reading.bytes() : INT64_MAX;
  ASSIGN_OR_RETURN(Bundle bundle, UnlessOutOfMemory([&] {
                     return ReadBundle(folder.path,
                                       fil ? std::make_shared<FilConfig>(*fil) : nullptr, room);
                   }));
  if (Fingerprint::OfFolder(folder.path) != folder.fingerprint) {
    return absl::AbortedError(place + ": its files changed while they were being read");
  }
  RETURN_IF_ERROR(reading.Resize(0));
  return ServedModel::Load(std::move(bundle), place, id, options.resources,
                           options.watched_columns);
}

absl::StatusOr<Labels> ReadLabels(const ModelFolder& folder) {
  if (folder.labels.text.empty()) return Labels();
  const std::string place = Printable(folder.labels_path.string());
  ASSIGN_OR_RETURN(const std::string json, ReadFile(folder.labels_path));
  ASSIGN_OR_RETURN(const auto message, At(ParseVersioned<v1::Labels>(json, 2), place));
  return At(LabelsFrom(message), place);
}

// The name of a label that gives some of its calls to a version, or null.
const std::string* LabelOn(const Labels& labels, uint32_t number) {
  for (const auto& [name, label] : labels) {
    if (label.shares.contains(number)) return &name;
  }
  return nullptr;
}

absl::Status CheckNothingLost(const ServedModel& model, const ServedModel* earlier) {
  return earlier == nullptr ? absl::OkStatus() : model.CheckHasFilesOf(*earlier);
}

bool LacksGpuMemory(const Repository::Version& version) {
  return version.model != nullptr && absl::IsResourceExhausted(version.model->gpu_failure());
}

Fingerprint FingerprintOf(const ModelFolder& folder, uint32_t number) {
  const auto found = folder.versions.find(number);
  return found == folder.versions.end() ? Fingerprint() : found->second.fingerprint;
}

bool IsSettled(const ModelFolder& folder, const ModelFolder* before, uint32_t number) {
  return before == nullptr || FingerprintOf(*before, number) == FingerprintOf(folder, number);
}

}  // namespace

int64_t Loader::MemoryUsed() const {
  const std::shared_ptr<Budget>& budget = options_.resources.memory;
  return budget == nullptr ? 0 : budget->used();
}

void Loader::LoadVersion(const std::string& name, uint32_t number, const VersionFolder& folder,
                         State& state) {
  Repository::Version& version = state.entry.versions[number];
  Attempt& attempt = state.attempts[number];
  const Devices& devices = options_.resources.devices;
  const int64_t used_before = MemoryUsed();
  const int64_t gpu_before = devices.gpu_bytes();
  const bool unchanged = attempt.fingerprint == folder.fingerprint;
  const bool gpu_has_more = gpu_before < attempt.gpu_bytes;
  const bool may_fit_now = absl::IsResourceExhausted(version.error) &&
                           (used_before < attempt.memory_used || gpu_has_more);
  const bool may_move_to_gpu =
      unchanged && version.error.ok() && LacksGpuMemory(version) && gpu_has_more;
  if (unchanged && !may_fit_now && !may_move_to_gpu) return;
  v1::ModelVersion id;
  id.set_name(name);
  id.set_version(number);
  const auto loaded = LoadBundle(folder, id, options_);
  attempt = {folder.fingerprint, std::max(used_before, MemoryUsed()), gpu_before};
  // The copy that is being served is well, so only a better one replaces it.
  if (may_move_to_gpu && !(loaded.ok() && (*loaded)->gpu_failure().ok())) return;
  version.error = loaded.ok() ? CheckNothingLost(**loaded, version.model.get()) : loaded.status();
  if (!version.error.ok()) {
    return events_.push_back({LoadEvent::Kind::kFailed, name, number, nullptr, version.error});
  }
  Drop(name, number, version);
  version.model = *loaded;
  events_.push_back({LoadEvent::Kind::kLoaded, name, number, *loaded});
}

// Only the newest is newly held back. One that later versions have followed was evidently meant.
void Loader::HoldBackIncomplete(const std::string& name, Repository::Entry& entry) {
  uint32_t newest = 0;
  for (const auto& [number, version] : entry.versions) {
    if (version.model != nullptr) newest = number;
  }
  const ServedModel* predecessor = nullptr;
  for (auto& [number, version] : entry.versions) {
    const bool was_held = !version.held_back.empty();
    const absl::Status lost = version.model != nullptr && (was_held || number == newest)
                                  ? CheckNothingLost(*version.model, predecessor)
                                  : absl::OkStatus();
    version.held_back = lost.message();
    if (lost.ok() && version.model != nullptr) predecessor = version.model.get();
    if (!lost.ok() && !was_held) {
      events_.push_back({LoadEvent::Kind::kHeldBack, name, number, nullptr, lost});
    }
  }
}

void Loader::Drop(const std::string& name, uint32_t number, Repository::Version& version) {
  if (version.model == nullptr) return;
  events_.push_back(
      {LoadEvent::Kind::kUnloaded, name, number, std::exchange(version.model, nullptr)});
}

// A label moves only to versions that are being served. Its shadow may be anything.
absl::Status Loader::ApplyLabels(const std::string& name, State& state) {
  RETURN_IF_ERROR(state.wanted_labels.status());
  const Labels& wanted = *state.wanted_labels;
  Labels& labels = state.entry.labels;
  const auto moved = [&](const std::string& label, const std::string& target) {
    return LoadEvent{
        .kind = LoadEvent::Kind::kLabelled, .name = name, .label = label, .target = target};
  };
  for (const auto& [label, gone] : labels) {
    if (!wanted.contains(label)) events_.push_back(moved(label, ""));
  }
  std::erase_if(labels, [&](const auto& label) { return !wanted.contains(label.first); });
  absl::Status status;
  for (const auto& [label, target] : wanted) {
    if (labels.contains(label) && labels[label] == target) continue;
    const auto unserved = std::ranges::find_if(target.shares, [&](const auto& share) {
      const auto found = state.entry.versions.find(share.first);
      return found == state.entry.versions.end() || found->second.model == nullptr;
    });
    if (unserved == target.shares.end()) {
      labels[label] = target;
      events_.push_back(moved(label, target.ToString()));
    } else {
      status.Update(Invalid("labels.json: ", Quote(label), " cannot move to version ",
                            unserved->first, ", which is not being served"));
    }
  }
  return status;
}

bool Loader::LoadVersions(const std::string& name, const ModelFolder& folder,
                          const ModelFolder* before, bool loads_all, State& state) {
  const Labels labels = state.wanted_labels.value_or(Labels());
  std::bitset<2> files;
  for (const auto& [number, version] : folder.versions) files |= version.own_files;
  // The newest that loads is the default. If it may be a half copy, only the one before can tell.
  int still_needed = 1;
  bool passed_over = false;
  for (bool is_newest = true;
       const auto& [number, version] : std::views::reverse(folder.versions)) {
    const bool is_wanted = loads_all || still_needed > 0 || LabelOn(labels, number) != nullptr;
    passed_over |= !is_wanted;
    if (is_wanted && !stopped_ && IsSettled(folder, before, number) && !state.unloaded &&
        !state.unloaded_versions.contains(number)) {
      LoadVersion(name, number, version, state);
    }
    const auto loaded = state.entry.versions.find(number);
    if (loaded == state.entry.versions.end() || loaded->second.model == nullptr) continue;
    if (!std::exchange(is_newest, false) || version.own_files == files) --still_needed;
  }
  return passed_over;
}

bool Loader::Sync(const std::string& name, const ModelFolder& folder, const ModelFolder* before,
                  bool exists, bool loads_all) {
  State& state = states_[name];
  Repository::Entry& entry = state.entry;
  if (folder.error.ok() && !folder.versions.empty() && folder.labels != state.labels &&
      (before == nullptr || before->labels == folder.labels)) {
    state.labels = folder.labels;
    state.wanted_labels = ReadLabels(folder);
  }
  const bool passed_over = LoadVersions(name, folder, before, loads_all, state);
  HoldBackIncomplete(name, entry);
  // Whether a version that is still in the folder can be the default.
  const bool has_own = std::ranges::any_of(entry.versions, [&](const auto& each) {
    return folder.versions.contains(each.first) && each.second.model != nullptr &&
           each.second.held_back.empty();
  });
  entry.label_error = state.unloaded ? absl::OkStatus() : ApplyLabels(name, state);
  absl::Status error = folder.error;
  error.Update(entry.label_error);
  error.Update(folder.misnamed);

  // A version whose folder is gone stays while a label holds it, or no successor can take its
  // place.
  for (auto it = entry.versions.begin(); it != entry.versions.end() && folder.error.ok();) {
    auto& [number, version] = *it;
    const bool needed = version.model != nullptr && exists &&
                        (!has_own || LabelOn(entry.labels, number) != nullptr);
    if (folder.versions.contains(number) || !IsSettled(folder, before, number) || needed) {
      ++it;
      continue;
    }
    Drop(name, number, version);
    state.attempts.erase(number);
    it = entry.versions.erase(it);
  }
  if (exists && folder.versions.empty()) {
    error.Update(Invalid(Printable((root_.path / name).string()),
                         ": it has no numbered folder; put the model file in ", name,
                         "/1/, or remove the folder"));
  }
  if (error != entry.error && !error.ok()) {
    events_.push_back({LoadEvent::Kind::kFailed, name, 0, nullptr, error});
  }
  entry.error = error;
  if (!exists && entry.versions.empty() && !state.unloaded && state.unloaded_versions.empty()) {
    states_.erase(name);
  }
  Publish(name);
  return passed_over;
}

void Loader::Publish(const std::string& name) {
  const auto found = states_.find(name);
  const bool known = found != states_.end() &&
                     !(found->second.entry.versions.empty() && found->second.entry.error.ok());
  repository_.Publish(name,
                      known ? std::make_shared<Repository::Entry>(found->second.entry) : nullptr);
  for (const LoadEvent& event : std::exchange(events_, {})) options_.report(event);
  options_.on_publish();
}

absl::Status Loader::Refresh(bool patient) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Listing listing, List(root_));
  const auto has_versions = [](const auto& model) { return !model.second.versions.empty(); };
  if (std::ranges::none_of(listing, has_versions) && repository_.CheckReady(false).ok()) {
    return absl::FailedPreconditionError(Printable(root_.path.string()) +
                                         " holds no version of any model");
  }
  std::set<std::string> names;
  for (const auto& [name, folder] : listing) names.insert(name);
  for (const auto& [name, state] : states_) names.insert(name);
  const ModelFolder nothing;
  for (const bool loads_all : {false, true}) {
    for (const std::string& name : std::exchange(names, {})) {
      const bool exists = listing.contains(name);
      const ModelFolder& before = last_.contains(name) ? last_[name] : nothing;
      if (patient && exists && !last_.contains(name)) continue;
      const ModelFolder& folder = exists ? listing[name] : nothing;
      if (Sync(name, folder, patient ? &before : nullptr, exists, loads_all)) names.insert(name);
    }
  }
  last_ = std::move(listing);
  return absl::OkStatus();
}

absl::Status Loader::Load(std::string_view model) {
  const ModelName wanted = ModelName::Parse(model);
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Listing listing, List(root_));
  const auto found = listing.find(wanted.name);
  if (found == listing.end() ||
      (wanted.suffix && !(wanted.version && found->second.versions.contains(*wanted.version)))) {
    return absl::NotFoundError(absl::StrCat("the repository has no folder for ", Quote(model)));
  }
  const auto& [name, folder] = *found;
  if (stopped_) return absl::UnavailableError("the server is stopping");
  State& state = states_[name];
  if (std::exchange(state.unloaded, false)) {
    for (const auto& [number, version] : folder.versions) state.unloaded_versions.insert(number);
  }
  std::erase_if(state.unloaded_versions,
                [&](uint32_t number) { return number == wanted.version.value_or(number); });
  for (const auto& [number, version] : state.entry.versions) {
    if (LacksGpuMemory(version)) state.attempts[number].gpu_bytes = INT64_MAX;
    if (!version.error.ok()) state.attempts.erase(number);
  }
  if (Sync(name, folder, nullptr, true, false)) Sync(name, folder, nullptr, true, true);
  last_[name] = folder;
  absl::Status error = wanted.version ? state.entry.label_error : state.entry.error;
  if (!folder.versions.empty()) {
    const uint32_t number = wanted.version.value_or(folder.versions.rbegin()->first);
    const auto version = state.entry.versions.find(number);
    if (version == state.entry.versions.end()) {
      return absl::UnavailableError("the server is stopping");
    }
    if (!wanted.version && !version->second.held_back.empty()) {
      error = Invalid("version ", number, " is not the default: ", version->second.held_back);
    }
    if (!version->second.error.ok()) error = version->second.error;
  }
  return error.ok() || absl::IsResourceExhausted(error)
             ? error
             : absl::FailedPreconditionError(error.message());
}

absl::Status Loader::Unload(std::string_view model) {
  const ModelName wanted = ModelName::Parse(model);
  const MutexLock lock(mutex_);
  const auto found = states_.find(wanted.name);
  if (found == states_.end() ||
      (wanted.suffix &&
       !(wanted.version && found->second.entry.versions.contains(*wanted.version)))) {
    return absl::NotFoundError(absl::StrCat("the server does not hold ", Quote(model)));
  }
  auto& [name, state] = *found;
  if (const auto* label = wanted.version ? LabelOn(state.entry.labels, *wanted.version) : nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "label ", Quote(*label), " stands for version ", *wanted.version, "; move it first"));
  }
  if (wanted.version) state.unloaded_versions.insert(*wanted.version);
  state.unloaded |= !wanted.version;
  for (auto& [number, version] : state.entry.versions) {
    if (number != wanted.version.value_or(number)) continue;
    Drop(name, number, version);
    version.error = absl::OkStatus();
    state.attempts.erase(number);
  }
  HoldBackIncomplete(name, state.entry);
  Publish(name);
  return absl::OkStatus();
}

}  // namespace understory
