// Keeps a repository in step with its folder: when to load, swap and drop a version.
//
// A version is loaded aside and published only when it is whole. A failure changes nothing but its
// status, and is not tried again until its files change or, if it did not fit, memory is freed.
//
// A version that does not list its files may be a copy that has stalled. If it lacks a file that
// its predecessor has, it is held back: served to those who name it, but not as the default.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/repository/listing.h"
#include "server/repository/repository.h"

namespace understory {

// One change, or one failure. Trouble with a model's folder or labels is under version 0.
struct LoadEvent {
  enum class Kind : uint8_t { kLoaded, kFailed, kUnloaded, kLabelled, kHeldBack };

  Kind kind;
  std::string name;
  uint32_t version = 0;
  std::shared_ptr<const ServedModel> model;  // The one that was loaded or unloaded.
  absl::Status error;
};

// Safe to use concurrently; one change is made at a time. Keeps a reference to the repository.
class Loader {
 public:
  struct Hooks {
    std::function<Resources()> resources;  // As they are at the time of each load.
    std::function<void(const LoadEvent&)> report = [](const LoadEvent&) {};
  };

  Loader(std::filesystem::path root, Repository& repository, Hooks hooks)
      : root_(std::move(root)), repository_(repository), hooks_(std::move(hooks)) {}

  // Acts on what the folder holds now. If that cannot be listed, nothing changes.
  absl::Status Reload() { return Refresh(false); }
  // Acts only on what is as the last look found it, since the rest may still be being written.
  absl::Status Poll() { return Refresh(true); }

  // See LoadModel and UnloadModel. A name is only ever compared with those in the folder.
  absl::Status Load(std::string_view model);
  absl::Status Unload(std::string_view model);

  // From now on no load starts. One that is under way is finished.
  void Stop() { stopped_ = true; }

 private:
  struct Attempt {
    Fingerprint fingerprint;
    int64_t memory_used = 0;  // At its start or its end, whichever was more.
  };

  struct State {
    Repository::Entry entry;
    std::map<uint32_t, Attempt> attempts;
    Fingerprint labels;
    absl::StatusOr<v1::Labels> wanted_labels = v1::Labels();
    bool unloaded = false;
    std::set<uint32_t> unloaded_versions;
  };

  absl::Status Refresh(bool patient);
  // `before` is null unless changes must have settled.
  void Sync(const std::string& name, const ModelFolder& folder, const ModelFolder* before,
            bool exists);
  void LoadVersion(const std::string& name, uint32_t number, const VersionFolder& folder,
                   State& state);
  absl::Status ApplyLabels(const std::string& name, State& state);
  void HoldBackIncomplete(const std::string& name, Repository::Entry& entry);
  void Drop(const std::string& name, uint32_t number, Repository::Version& version);
  void Publish(const std::string& name);
  int64_t MemoryUsed() const;

  const std::filesystem::path root_;
  Repository& repository_;
  const Hooks hooks_;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  Listing last_;
  std::map<std::string, State, std::less<>> states_;
  std::vector<LoadEvent> events_;  // Reported once they are published.
  int64_t used_at_trim_ = 0;
};

}  // namespace understory
