// Keeps a repository in step with its folder, by deciding when to load, swap and drop a version.
//
// A version is loaded aside and published only when it is whole. A failure changes nothing but its
// status, and is not tried again until its files change or, if it did not fit, memory is freed. A
// version that found the GPU short of memory is likewise loaded again once GPU memory is freed.
//
// A version that does not list its files may be a copy that has stalled. If it lacks a file that
// its predecessor has, it is held back: served to those who name it, but not as the default.
//
// Every model's default and labelled versions are loaded before any that is superseded, so that
// those never take their memory. A folder that has turned up empty drops nothing.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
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
  std::string label;  // The one that moved, and what it now stands for; nothing if it was removed.
  std::string target;
};

// Safe to use concurrently; one change is made at a time. Keeps a reference to the repository.
class Loader {
 public:
  struct Options {
    Resources resources;
    int64_t watched_columns = 0;  // See ServedModel::Load.
    std::function<void(const LoadEvent&)> report = [](const LoadEvent&) {};
    std::function<void()> on_publish = [] {};
  };

  Loader(Root root, Repository& repository, Options options)
      : root_(std::move(root)), repository_(repository), options_(std::move(options)) {}

  // Acts on what the folder holds now. If that cannot be listed, or is empty, nothing changes.
  absl::Status Reload() { return Refresh(false); }
  // Acts only on what is as the last look found it, since the rest may still be being written.
  absl::Status Poll() { return Refresh(true); }

  // See LoadModel and UnloadModel. A name is only ever compared with those in the folder.
  absl::Status Load(std::string_view model);
  absl::Status Unload(std::string_view model);

  // From now on no load starts. One that is under way is finished.
  void Stop() { stopped_ = true; }

 private:
  // The last try at loading a version.
  struct Attempt {
    Fingerprint fingerprint;
    int64_t memory_used = 0;  // At its start or its end, whichever was more.
    int64_t gpu_bytes = 0;    // In use at its start.
  };

  // All that the loader knows of one model.
  struct State {
    Repository::Entry entry;
    std::map<uint32_t, Attempt> attempts;
    Fingerprint labels;
    absl::StatusOr<Labels> wanted_labels = Labels();
    bool unloaded = false;
    std::set<uint32_t> unloaded_versions;
  };

  absl::Status Refresh(bool patient);
  // Brings one model into step. If `before` is given, only what is unchanged since then counts.
  // Returns true if it passed over a superseded version, as it does unless `loads_all`.
  bool Sync(const std::string& name, const ModelFolder& folder, const ModelFolder* before,
            bool exists, bool loads_all) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool LoadVersions(const std::string& name, const ModelFolder& folder, const ModelFolder* before,
                    bool loads_all, State& state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LoadVersion(const std::string& name, uint32_t number, const VersionFolder& folder,
                   State& state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ApplyLabels(const std::string& name, State& state)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void HoldBackIncomplete(const std::string& name, Repository::Entry& entry)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drop(const std::string& name, uint32_t number, Repository::Version& version)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Publish(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t MemoryUsed() const;

  const Root root_;
  Repository& repository_;
  const Options options_;
  std::atomic<bool> stopped_ = false;
  Mutex mutex_;
  Listing last_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, State, std::less<>> states_ ABSL_GUARDED_BY(mutex_);
  std::vector<LoadEvent> events_ ABSL_GUARDED_BY(mutex_);  // Reported once they are published.
};

}  // namespace understory
