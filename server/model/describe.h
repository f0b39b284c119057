// Makes the description that GetModel gives, all but the model's name and version.
#pragma once

#include "server/scoring/scorer.h"
#include "understory/v1/models.pb.h"

namespace understory {

v1::Model Describe(const Bundle& bundle, const Scorer& scorer, const Devices& devices);
// For preprocessing alone, this is its columns, features and label.
v1::Model Describe(const Transformer& transformer, const Devices& devices);

// Makes up the row that GetModel shows to every caller, which is never copied from a real one.
// The row has rounded medians and the commonest categories, as far as the bundle tells them. The
// result is unset if the model rejects it.
std::optional<google::protobuf::Struct> MakeExample(const v1::Serving& serving,
                                                    const Scorer& scorer);

}  // namespace understory
