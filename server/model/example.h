// Makes up the row that GetModel shows to every caller. It is never copied from a real one.
#pragma once

#include <optional>

#include "google/protobuf/struct.pb.h"
#include "server/model/served_model.h"

namespace understory {

// Rounded medians and commonest categories, as far as the bundle tells them. Unset if the model
// rejects that row.
std::optional<google::protobuf::Struct> MakeExample(const v1::Serving& serving,
                                                    const ServedModel& model);

}  // namespace understory
