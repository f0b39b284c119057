// A stream to one version of a model that, if it breaks, goes on from its first unanswered row.
//
// Rows may come from a pipe, so each request is kept until it has been answered in full. Flow
// control bounds how many those are.
#pragma once

#include <deque>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "client/cli/verbs.h"
#include "models/base/mutex.h"
#include "models/base/status.h"

namespace understory::cli {

// Decides whether a call for a version that is known to exist is tried again, as Python's does.
class Retries {
 public:
  // Sleeps for as long as it should, and returns true, if there is to be another try.
  bool WaitAfter(const absl::Status& failure) {
    // During a rollout some replicas lack the version, and the next is tried at once.
    if (absl::IsNotFound(failure) && ++lacking_ % kReplicasInRound != 0) return true;
    const bool passes = absl::IsUnavailable(failure) || absl::IsCancelled(failure) ||
                        absl::IsAborted(failure) || absl::IsNotFound(failure);
    if (!passes || ++failures_ == kMostFailures) return false;
    absl::SleepFor(absl::Milliseconds(50 << failures_));
    return true;
  }

 private:
  static constexpr int kMostFailures = 7;
  static constexpr int kReplicasInRound = 32;

  int failures_ = 0;
  int lacking_ = 0;
};

template <typename Request, typename Reply>
class ResumableStream {
 public:
  using Method = absl::Status (Client::*)(Client::Source<Request>, Client::Sink<Reply>) const;

  // As `method`, with requests that name the model's version. Only the first has options.
  static absl::Status Run(const Command& command, const Client& client, Method method,
                          const v1::Model& model, Client::Source<Request> source,
                          Client::Sink<Reply> sink) {
    if (command.server.empty()) return (client.*method)(source, sink);
    ResumableStream stream(model, source, sink);
    for (;;) {
      const absl::Status status =
          (stream.Rewind(client).*method)([&](Request& request) { return stream.Next(request); },
                                          [&](const Reply& reply) { return stream.Take(reply); });
      if (status.ok() || status == stream.more_.status() || !stream.sunk_.ok() ||
          !stream.retries_.WaitAfter(status)) {
        return status;
      }
    }
  }

 private:
  ResumableStream(const v1::Model& model, Client::Source<Request> source, Client::Sink<Reply> sink)
      : model_(model), source_(source), sink_(sink) {}

  Client Rewind(const Client& client) {
    const MutexLock lock(mutex_);
    sent_ = 0;
    is_first_ = true;
    repeats_ = replies_in_row_;
    return client.Resuming(first_row_, answered_);
  }

  absl::StatusOr<bool> Next(Request& request) {
    if (!CopyUnsent(request)) {
      if (more_.value_or(false)) more_ = source_(request);
      if (!more_.value_or(false)) return more_;
      const MutexLock lock(mutex_);
      unanswered_.push_back(request);
      ++sent_;
    }
    if (!options_) options_.emplace(request).clear_batch();
    if (std::exchange(is_first_, false)) {
      Request first = *options_;
      if (request.has_batch()) first.mutable_batch()->Swap(request.mutable_batch());
      request = std::move(first);
    }
    return true;
  }

  bool CopyUnsent(Request& request) {
    const MutexLock lock(mutex_);
    if (sent_ == unanswered_.size()) return false;
    request = unanswered_[sent_++];
    return true;
  }

  absl::Status Take(const Reply& reply) {
    if (reply.model().sha256() != model_.id().sha256()) {
      return absl::FailedPreconditionError(
          PinnedName(model_) + " now has other files than it had at the start; run this again");
    }
    if (repeats_-- > 0) return absl::OkStatus();
    RETURN_IF_ERROR(sunk_ = sink_(reply));
    if constexpr (requires { reply.outputs(); }) {
      // A row that is cut by its outputs is answered again whole, so its first replies are repeats.
      ++replies_in_row_;
      const bool is_cut = reply.outputs().count() > 0 && reply.batch().reasons().empty();
      if (is_cut && reply.outputs().first() + reply.outputs().count() < model_.outputs()) {
        return absl::OkStatus();
      }
    }
    replies_in_row_ = 0;
    retries_ = {};
    const MutexLock lock(mutex_);
    answered_ += reply.rows().count();
    for (; sent_ > 0 && first_row_ + unanswered_.front().batch().rows() <= answered_; --sent_) {
      first_row_ += unanswered_.front().batch().rows();
      unanswered_.pop_front();
    }
    return absl::OkStatus();
  }

  const v1::Model& model_;

  // For the thread that writes.
  const Client::Source<Request> source_;
  absl::StatusOr<bool> more_ = true;  // What the source last said.
  std::optional<Request> options_;    // The first request, without its rows.
  bool is_first_ = true;

  // For the thread that reads.
  const Client::Sink<Reply> sink_;
  absl::Status sunk_;  // What the sink last said.
  Retries retries_;
  int64_t replies_in_row_ = 0;
  int64_t repeats_ = 0;

  Mutex mutex_;
  std::deque<Request> unanswered_ ABSL_GUARDED_BY(mutex_);
  size_t sent_ ABSL_GUARDED_BY(mutex_) = 0;        // How many of those this try has sent.
  int64_t first_row_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the first of them.
  int64_t answered_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace understory::cli
