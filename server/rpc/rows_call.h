// What all the calls share that run a model's engines over rows.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/rpc/call.h"
#include "server/rpc/query.h"

namespace understory {

class RowsCall : public Call {
 public:
  bool HasPiece() const override { return query_ != nullptr; }
  size_t MostPiecesAtOnce() const override;
  void StartPiece(Done done) override;

 protected:
  using Call::Call;

  // The first request pins the model for those that follow.
  absl::Status PinModel(const std::string& name);
  // Lets the next request name any model, and count its rows from the first.
  void Restart();

  // Binds rows to `schema`, and counts them into the stream.
  absl::StatusOr<Query> BeginQuery(std::shared_ptr<const Request> request, const Schema& schema,
                                   const Records& records, const v1::Batch& batch, bool has_batch,
                                   bool keep_going);

  // See Prepare. A failure on the GPU is reported, and is an error only where the GPU is required.
  absl::StatusOr<std::shared_ptr<const Engines>> PrepareEngines(const Recipe& recipe,
                                                                const v1::Background& sent,
                                                                int64_t rows);

  // OUT_OF_RANGE if the query, with its room and its estimate of work, is too much for this call.
  absl::Status CheckSize(const Query& query) const;

  // Whether each request is one piece with one reply,
  virtual bool AnswersWhole() const { return setting().unary; }
  // and if so, OUT_OF_RANGE if that reply would be too large.
  virtual absl::Status CheckReply(const Query& query) const;

  // Whether a streaming call would cut what is too much for this one.
  virtual bool CanBeStreamed() const { return true; }

  // Makes it the query whose pieces are next.
  absl::Status Adopt(Query query);

  // Turns `count` rows' results into replies. Several threads may be in it at once. Without
  // engines, the results are empty.
  virtual absl::StatusOr<Replies> Answer(const Query& query, int64_t first, int64_t count,
                                         Results results) = 0;

  const v1::ModelVersion* model_id() const final {
    return model_ == nullptr ? nullptr : &model_->id();
  }

  std::shared_ptr<const ServedModel> model_;

 private:
  std::string pinned_as_;
  std::shared_ptr<const Query> query_;
  bool on_gpu_ = false;
  int64_t piece_rows_ = 0;
  int64_t next_row_ = 0;
  int64_t rows_accepted_ = 0;
};

}  // namespace understory
