#include "server/reporter.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "models/base/text.h"
#include "models/batch/row_error.h"
#include "server/decisions/record.h"

namespace understory {

void Reporter::GpuFailed(const absl::Status& failure, std::string_view model, bool gpu_required) {
  using enum LogLine::Level;
  const auto log = [&](LogLine::Level level, std::string_view event, std::string_view outcome) {
    log_({level,
          event,
          absl::StrCat(failure.message(), "; ", outcome),
          {{"model", std::string(model)}}});
  };
  if (absl::IsDataLoss(failure)) {
    metrics_.RecordMismatch(std::string(model));
    log(kError, "self_check_failed",
        gpu_required ? "that work fails" : "that work goes to the CPU");
  } else if (absl::IsInternal(failure)) {
    metrics_.RecordGpuFailure(true);
    log(kError, "gpu_lost",
        gpu_required ? "the server is no longer live" : "all work now goes to the CPU");
  } else if (absl::IsResourceExhausted(failure)) {
    metrics_.RecordGpuFailure(false);
    const int64_t minute = absl::ToUnixSeconds(absl::Now()) / 60;
    if (last_warned_minute_.exchange(minute) == minute) return;
    log(kWarning, "gpu_memory", gpu_required ? "such work fails" : "such work goes to the CPU");
  }
}

void Reporter::StalledCallEnded(const Caller& caller) {
  metrics_.RecordEviction(false);
  log_({LogLine::Level::kWarning,
        "stalled_call_ended",
        "ended the call that had stalled longest, to make room",
        {{"request_id", caller.request_id}, {"peer", caller.connection}}});
}

void Reporter::UploaderClosed() {
  metrics_.RecordEviction(true);
  log_({LogLine::Level::kWarning, "connection_closed",
        "closed a connection that was uploading more than the server can hold"});
}

void Reporter::ModelsChanged(const LoadEvent& event) {
  using enum LogLine::Level;
  const std::string model = absl::StrCat(event.name, ":", event.version);
  const auto log = [&](LogLine::Level level, std::string_view what, std::string message) {
    log_({level,
          what,
          std::move(message),
          {{"model", event.name}, {"version", absl::StrCat(event.version)}}});
  };
  switch (event.kind) {
    case LoadEvent::Kind::kFailed:
      metrics_.RecordFailedLoad(event.name);
      return log(kError, "model_failed",
                 absl::StrCat(event.version == 0 ? event.name : model,
                              " failed to load: ", WithoutValues(event.error)));
    case LoadEvent::Kind::kHeldBack:
      return log(kWarning, "model_held_back",
                 absl::StrCat(model, " is not the default: ", event.error.message()));
    case LoadEvent::Kind::kLabelled:
      return log_({kInfo, "label_moved",
                   absl::StrCat(event.name, ":", event.label, " is ",
                                event.target.empty() ? "gone" : event.target)});
    case LoadEvent::Kind::kUnloaded:
      return log(kInfo, "model_unloaded", "unloaded " + model);
    case LoadEvent::Kind::kLoaded:
      break;
  }
  metrics_.RecordLoad(event.name);
  if (const absl::Status& failure = event.model->gpu_failure(); !failure.ok()) {
    log(kWarning, "model_on_cpu",
        absl::StrCat(model, " is served from the CPU: ", failure.message()));
  }
  if (!logs_loads_) return;
  const v1::Model& facts = event.model->description();
  log(kInfo, "model_loaded",
      absl::StrCat("loaded ", model, ": ", facts.library(), ", ", Count(facts.trees(), "tree"),
                   ", on ", facts.device()));
}

void Reporter::FolderListed(const absl::Status& status) const {
  if (status.ok()) return;
  log_({LogLine::Level::kError, "repository_unreadable",
        absl::StrCat(status.message(), "; the models stay as they were")});
}

void RecordLoadEvent(const LoadEvent& event, DecisionLog& decisions) {
  using enum LoadEvent::Kind;
  if (event.kind == kLoaded || event.kind == kUnloaded) {
    decisions.Note(RecordOfEvent(
        {.kind = event.kind == kLoaded ? "loaded" : "unloaded", .model = &event.model->id()}));
  } else if (event.kind == kLabelled) {
    v1::ModelVersion id;
    id.set_name(event.name);
    decisions.Note(RecordOfEvent({.kind = "labelled",
                                  .asked_for = ModelName::Join(event.name, event.label),
                                  .model = &id,
                                  .detail = event.target}));
  }
}

}  // namespace understory
