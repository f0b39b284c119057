// One request, checked and bound to the model that will answer it.
#pragma once

#include <cstdint>
#include <memory>

#include "google/protobuf/message.h"
#include "kernels/engine.h"
#include "models/batch/rows.h"
#include "server/repository/served_model.h"

namespace understory {

struct Query {
  std::shared_ptr<const ServedModel> model;
  std::unique_ptr<google::protobuf::Message> request;  // Owns what `rows` points into.
  Rows rows;
  Work work;
  bool as_records = false;
  int64_t first_row = 0;  // How many rows came before it in its stream.
};

}  // namespace understory
