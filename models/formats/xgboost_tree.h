// One tree of an XGBoost model file.
#pragma once

#include "models/forest/forest.h"
#include "models/formats/json.h"

namespace understory {

// Errors go to the field's status. A tree saved without covers gets covers of zero.
Tree ReadXgboostTree(const Field& field);

}  // namespace understory
