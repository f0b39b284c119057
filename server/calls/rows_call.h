// The base of the calls that run a model over rows. It pins the model, binds each request's rows,
// refuses what is too large, and cuts the rest into pieces.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "models/base/status.h"
#include "models/batch/bind.h"
#include "server/calls/call.h"
#include "server/calls/held_query.h"

namespace understory {

struct RecordHeading;

class RowsCall : public Call {
 public:
  bool HasPiece() const override { return query_ != nullptr; }
  size_t MostPiecesAtOnce() const override;
  void StartPiece(Done done) override;
  const ServedModel* model() const final { return model_.get(); }

 protected:
  using Call::Call;

  // The first request pins the model for those that follow.
  absl::Status PinModel(const std::string& name);
  // The same, for a call that needs the model's scorer.
  absl::Status PinModelWithTrees(const std::string& name);
  // Lets the next request name any model, and count its rows from the first.
  void Restart();

  BindOptions OptionsFor(int64_t first_row, bool keep_going) {
    return {first_row, model_->has_trees() ? model_->scorer().outputs() : 1, keep_going,
            [this](int64_t more) { return Claim(kind(), more); }, setting().loan.get()};
  }
  // Binds the records, or the batch if that is not null, to `schema`, and numbers their rows.
  absl::StatusOr<HeldQuery> BindRows(std::shared_ptr<const Request> request, const Schema& schema,
                                     const Records& records, const v1::Batch* batch,
                                     bool keep_going);
  template <typename Message>
  absl::StatusOr<HeldQuery> BindRows(const std::shared_ptr<const Request>& request,
                                     const Message& message, const Schema& schema) {
    RETURN_IF_ERROR(NoteOptions(message));
    return BindRows(request, schema, message.records(),
                    message.has_batch() ? &message.batch() : nullptr, message.keep_going());
  }
  // The same rows, for another model.
  absl::StatusOr<HeldQuery> BindAgain(const HeldQuery& query,
                                      std::shared_ptr<const ServedModel> model);

  // OUT_OF_RANGE if the query's replies or its estimated work are too much for this call.
  absl::Status CheckSize(const HeldQuery& query) const;
  // Checks the size of an accepted query, and makes it the one whose pieces are next.
  absl::Status Enqueue(HeldQuery query);

  // Whether each request must be one piece with one reply.
  virtual bool AnswersWhole() const { return setting().unary; }
  // For such a call, OUT_OF_RANGE if that reply would be too large.
  virtual absl::Status CheckReply(const HeldQuery& query) const;
  // The most memory that answering one row takes, from its results to its bytes on the wire.
  virtual int64_t RowBytes(const HeldQuery& query) const;
  // The same, with its text if the reply is sent as that.
  int64_t HeldRowBytes(const HeldQuery& query) const;
  // Whether a streaming call would take what is too much for this one.
  virtual bool CanBeStreamed() const { return !setting().as_text; }

  // Computes a piece, and gives `done` its messages. By default it scores the rows, and passes them
  // to FollowUp, which by default gives what Answer does. Several threads may be in these at once.
  using OnMessages = absl::AnyInvocable<void(absl::StatusOr<Messages>) &&>;
  virtual void Compute(const HeldQuery& query, const Piece& piece, OnMessages done);
  virtual void FollowUp(const HeldQuery& query, ScoredRows scored, OnMessages done);
  virtual absl::StatusOr<Messages> Answer(const HeldQuery& query, ScoredRows scored) {
    return WriteReplies(*query.model, std::move(scored), query.capacity);
  }

  // Whether each row gets an answer, for the decision log to hold and a shadow to repeat.
  virtual bool GivesDecisions() const { return true; }
  virtual bool KeepsFirstOptions() const { return false; }
  // Gives a last reply that is not by row, once the decision log has it.
  void ConcludeWith(Messages messages, Done done) const;

  std::shared_ptr<const ServedModel> model_;

 private:
  absl::Status BindInto(HeldQuery& query, const Schema& schema);
  OnMessages ThenShadowed(const HeldQuery& query, const ScoredRows& scored, OnMessages done) const;

  // These are in recording.cc.
  absl::Status NoteOptions(const google::protobuf::Message& request);
  RecordHeading HeadingOf(std::string_view kind, const ServedModel& model,
                          std::string_view asked_for, std::string_view options) const;
  OnMessages OnceRecorded(const HeldQuery& query, const ScoredRows& scored, OnMessages done) const;
  // If `reply` is not null, the messages are recorded too, under that heading.
  void Commit(std::vector<std::string> records, const RecordHeading* reply, Messages messages,
              OnMessages done) const;

  std::string options_json_ = "{}";
  std::string pinned_as_;
  std::shared_ptr<const HeldQuery> query_;
  int64_t piece_rows_ = 0;
  int64_t next_row_ = 0;
  int64_t rows_accepted_ = setting().unary ? 0 : caller().first_row;
};

}  // namespace understory
