// One request, checked and bound to the model that will answer it.
#pragma once

#include <cstdint>
#include <memory>

#include "google/protobuf/message.h"
#include "kernels/engine.h"
#include "models/batch/rows.h"
#include "server/repository/served_model.h"

namespace understory {

// What fits in one reply. If `outputs` is not all of them, `rows` is 1.
struct ReplyRoom {
  int64_t rows = 0;
  int64_t outputs = 0;
};

struct Query {
  std::shared_ptr<const ServedModel> model;
  std::unique_ptr<google::protobuf::Message> request;  // Owns what `rows` points into.
  Rows rows;
  Work work;
  v1::SequenceOptions sequences;
  bool keep_going = false;
  bool as_records = false;
  int64_t first_row = 0;  // How many rows came before it in its stream.
  ReplyRoom room;
};

}  // namespace understory
