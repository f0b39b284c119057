#include "server/model/served_model.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "models/base/status.h"
#include "server/model/describe.h"
#include "server/what_if/varied_column.h"

namespace understory {

ServedModel::Loaded ServedModel::Load(Bundle bundle, const std::string& place,
                                      const v1::ModelVersion& id, const Resources& resources,
                                      int64_t watched_columns) {
  const absl::Cleanup release = resources.devices.cpu().release_memory;
  return UnlessOutOfMemory([&]() -> Loaded {
    auto model = std::make_shared<ServedModel>();
    std::vector<std::string_view>& files = model->optional_files_;
    if (bundle.preprocessing.format_version() > 0) files.emplace_back("preprocessing.json");
    if (bundle.serving.format_version() > 0) files.emplace_back("serving.json");
    model->lists_files_ = !bundle.serving.files().empty();
    ASSIGN_OR_RETURN(model->signature_, Signature::Of(bundle));
    ASSIGN_OR_RETURN(model->scorer_, Scorer::Create(bundle, id.name(), place, resources));
    Scorer& scorer = *model->scorer_;
    RETURN_IF_ERROR(At(what_if::CheckPolicy(scorer, bundle.serving.recourse()), place,
                       "/serving.json: recourse"));
    if (watched_columns > 0) {
      model->drift_ = std::make_unique<DriftMonitor>(scorer.model(), bundle.model.forest,
                                                     scorer.transformer().state(), watched_columns);
      scorer.AddObserver(*model->drift_);
    }
    model->description_ = Describe(bundle, scorer, resources.devices);
    RETURN_IF_ERROR(At(model->Complete(id, resources), place));
    return model;
  });
}

ServedModel::Loaded ServedModel::Load(v1::Preprocessing state, const v1::ModelVersion& id,
                                      const Resources& resources) {
  const absl::Cleanup release = resources.devices.cpu().release_memory;
  return UnlessOutOfMemory([&]() -> Loaded {
    auto model = std::make_shared<ServedModel>();
    ASSIGN_OR_RETURN(Transformer transformer,
                     Transformer::Create(std::move(state), id.name().empty(), resources));
    model->description_ =
        Describe(model->alone_.emplace(std::move(transformer)), resources.devices);
    RETURN_IF_ERROR(model->Complete(id, resources));
    return model;
  });
}

absl::Status ServedModel::Complete(const v1::ModelVersion& id, const Resources& resources) {
  description_.mutable_id()->MergeFrom(id);
  if (description_.has_example_request()) {
    description_.mutable_example_request()->set_model(id.name());
  }
  const Program& program = transformer().program();
  for (uint32_t i = 0; i < program.subjects(); ++i) {
    longest_name_ = std::max(longest_name_, std::ssize(program.Subject(i).name));
  }
  for (const std::string& name : description_.classes()) {
    longest_name_ = std::max(longest_name_, std::ssize(name));
  }
  // Each column has a step, a feature and a contributor besides the plan's arrays.
  constexpr int64_t kColumnBytes = 400;
  memory_ = Reservation(resources.memory);
  return memory_.Resize(description_.SpaceUsedLong() + transformer().state().SpaceUsedLong() +
                        kColumnBytes * program.schema().size());
}

std::optional<DriftTotals> ServedModel::drift() const {
  return drift_ != nullptr ? std::optional(drift_->Totals()) : std::nullopt;
}

const absl::Status& ServedModel::gpu_failure() const {
  return has_trees() ? scorer_->model().gpu_failure : alone_->engines().gpu_failure;
}

int64_t ServedModel::resident_bytes() const {
  return memory_.bytes() +
         (has_trees() ? scorer_->model().memory : *alone_->engines().memory).bytes();
}

absl::Status ServedModel::CheckHasFilesOf(const ServedModel& earlier) const {
  for (const std::string_view file : earlier.optional_files_) {
    if (lists_files_ || std::ranges::count(optional_files_, file) > 0) continue;
    return Invalid(
        "it lacks the ", file, " that version ", earlier.id().version(),
        " had; copy that too or, if it needs none, list its model file in a "
        "serving.json, as in {\"format_version\": 1, \"files\": {\"model.json\": \"\"}}");
  }
  return absl::OkStatus();
}

}  // namespace understory
