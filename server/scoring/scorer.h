// The one way to a model's answers. gRPC and Triton's protocol are doors to it, and it knows of
// neither. It takes bound rows through the engines, the output stage, reasons and group totals, and
// shows the result to its observers.
//
//   Query query{.rows = Bind(scorer.schema(), batch).value(),
//               .explain = scorer.Resolve(options, nullptr, &reasons).value()};
//   const ScoredRows scored = scorer.Score(query).value();
//
// A server takes the same steps one by one, so that none of its threads blocks: Accept, then
// Prepare if the query still lacks engines, and then Start for each piece.
#pragma once

#include <memory>
#include <vector>

#include "server/scoring/explainer_cache.h"
#include "server/scoring/transformer.h"

namespace understory {

// Safe to use concurrently, once its observers have been added.
class Scorer {
 public:
  // See CompiledModel::Compile.
  static absl::StatusOr<std::unique_ptr<Scorer>> Create(Bundle& bundle, std::string name,
                                                        const std::string& place,
                                                        const Resources& resources);
  Scorer(CompiledModel model, Transformer transformer, const Resources& resources)
      : model_(std::move(model)),
        transformer_(std::move(transformer)),
        devices_(resources.devices),
        explainers_(model_, resources) {}

  // The observer must outlive all scoring.
  void AddObserver(Observer& observer) { observers_.push_back(&observer); }

  // What a door needs to know, none of which depends on how the answers are made.
  const Schema& schema() const { return model_.schema(); }
  int64_t outputs() const { return model_.outputs(); }
  const std::vector<std::string>& classes() const { return model_.facts.classes; }
  bool gives_points() const { return model_.output.has_points(); }
  const Transformer& transformer() const { return transformer_; }
  Devices& devices() const { return devices_; }
  // For describing the model, and for sizing its replies.
  const CompiledModel& model() const { return model_; }

  // See ExplainSettings::Resolve.
  absl::StatusOr<std::shared_ptr<const ExplainSettings>> Resolve(
      const v1::ExplainOptions& options, const v1::PairOptions* pairs = nullptr,
      const v1::ReasonOptions* reasons = nullptr) const;

  // Accepts, prepares and scores a whole query on the calling thread's CPU core.
  absl::StatusOr<ScoredRows> Score(Query& query, const v1::Background& background = {}) const;

  // Checks that the rows suit what is asked of them, and estimates the work. It is quick.
  absl::Status Accept(Query& query) const;
  // Gives an accepted query the engines that it lacks. See ExplainerCache::Prepare.
  absl::Status Prepare(Query& query, const v1::Background& background, bool more_rows_follow,
                       GoOn go_on = absl::OkStatus) const;
  // See ExplainerCache::Forget.
  void ForgetExplainers(absl::Duration unused) const { explainers_.Forget(unused); }
  // Scores a piece on the devices' threads. The query must live until `done` has returned.
  void Start(const Query& query, const Piece& piece, OnScored done) const;

 private:
  void Estimate(Query& query) const;
  absl::StatusOr<ScoredRows> Finish(ScoredRows scored) const;

  const CompiledModel model_;
  const Transformer transformer_;
  Devices& devices_;
  mutable ExplainerCache explainers_;
  std::vector<Observer*> observers_;
};

}  // namespace understory
