// Gives a request's records the labels, weights and groups that a batch would carry itself.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "server/calls/held_query.h"

namespace understory {

// `by` is the key that holds each record's group. Any may be empty. The rows own the result.
absl::Status AddExtras(const Values& labels, std::span<const double> weights, const std::string& by,
                       HeldQuery& query);

// For a call that adds up all of its rows, which must then have the same extras.
class TalliedExtras {
 public:
  template <typename Message>
  absl::Status Add(const Message& message, HeldQuery& query) {
    const std::span weights(message.weights().data(), message.weights_size());
    const absl::Status status = AddExtras(message.labels(), weights, message.by(), query);
    return status.ok() ? Check(query) : status;
  }

 private:
  absl::Status Check(HeldQuery& query);

  std::optional<bool> labelled_;
  std::optional<bool> grouped_;
};

}  // namespace understory
