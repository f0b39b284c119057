// The models that a server holds, by name and version. Safe to use concurrently.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/model/served_model.h"
#include "server/repository/label.h"

namespace understory {

// "name", "name:3", "name:stable" or "name:DIGEST", taken apart.
struct ModelName {
  static ModelName Parse(std::string_view text);
  // The suffix may be empty.
  static std::string Join(std::string_view name, std::string_view suffix);

  std::string_view name;
  std::optional<std::string_view> suffix;
  std::optional<uint32_t> version;  // If the suffix is one.
};

class Repository {
 public:
  struct Version {
    std::shared_ptr<const ServedModel> model;  // Null unless it is being served.
    absl::Status error;                        // From its files as they now are.
    std::string held_back;                     // If not empty, why it may not be the default.
  };

  // All that is known of one model at one moment.
  struct Entry {
    std::map<uint32_t, Version> versions;
    Labels labels;
    absl::Status error;        // Of its folder, or of labels.json.
    absl::Status label_error;  // The latter alone.
  };

  struct Shadow {
    std::shared_ptr<const ServedModel> model;  // Null if there is none.
    double share = 0;
  };

  // A name alone gives the newest version that is being served, and is neither held back nor only a
  // shadow. `key` chooses among a label's versions.
  absl::StatusOr<std::shared_ptr<const ServedModel>> Pin(std::string_view model,
                                                         std::string_view key = "") const;
  Shadow ShadowOf(std::string_view model) const;

  // These two cover one model, or all of them if `name` is unset.
  std::vector<std::shared_ptr<const ServedModel>> PinAll(
      std::optional<std::string_view> name) const;
  std::vector<v1::ModelStatus> Statuses(std::optional<std::string_view> name = std::nullopt) const;

  // Fails if no version is being served or, `with_labels`, if any label could not be honoured.
  absl::Status CheckReady(bool with_labels) const;

  // Replaces a model's entry in one step. Null removes it.
  void Publish(const std::string& name, std::shared_ptr<const Entry> entry);

 private:
  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<const Entry>, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace understory
