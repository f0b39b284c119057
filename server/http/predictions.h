// Writes answers as other servers do: {"predictions": [...]}, with one entry for each row.
#pragma once

#include "server/http/listener.h"
#include "server/model/served_model.h"

namespace understory::http {

struct PredictionsWanted {
  enum class Format : uint8_t { kJson, kJsonLines, kCsv };

  Signature::Output output;
  Format format = Format::kJson;
  // Whether explanations go in a list of their own. Otherwise each takes its prediction's place.
  bool lists_explanations = false;
};

// The reply is a PredictResponse or an ExplainResponse to a batch, from that model.
Reply WritePredictions(const google::protobuf::Message& reply, const ServedModel& model,
                       const PredictionsWanted& wanted);

}  // namespace understory::http
