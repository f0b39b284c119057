// The base of the calls that run a model over rows. It pins the model, binds each request's rows,
// refuses what is too large, and cuts the rest into pieces, which it gives to the model's scorer.
//
// A derived call's AcceptParsed uses PinModel, BindRows, Scorer::Accept and Enqueue, in that order;
// PredictCall in inference_calls.cc is the shortest example. Each piece then passes through
// Compute, FollowUp and Answer, any of which it may override. The decision log and shadows are
// handled here, so that every protocol gets them.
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

  // Binds the query's records or its batch to `schema`, and claims the memory that this takes.
  absl::StatusOr<Rows> BindTo(const Schema& schema, const HeldQuery& query, bool keep_going);
  // Makes a query of the records, or of the batch if that is not null, and numbers its rows.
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
  // Makes a query of the same rows for another model.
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

  // What the decision log holds of the call. Only answers to each row can go to a shadow.
  enum class Recorded : uint8_t { kEachRow, kLastReply, kNothing };
  virtual Recorded recorded() const { return Recorded::kEachRow; }
  // Whether a stream's first request sets the options for all of its rows.
  virtual bool KeepsFirstOptions() const { return false; }

  // For a reply whose size is known only once it is written. OUT_OF_RANGE, with the remedy, if it
  // is too large to send.
  absl::StatusOr<Messages> IfItFits(std::unique_ptr<google::protobuf::Message> reply,
                                    std::string_view remedy) const;
  // Gives a last reply that is not by row, once the decision log has it, or else the error.
  void ConcludeWith(absl::StatusOr<Messages> messages, Done done) const;

  std::shared_ptr<const ServedModel> model_;

 private:
  // The parts of Enqueue.
  std::shared_ptr<const ServedModel> DrawShadow(const HeldQuery& query) const;
  int64_t PieceRows(const HeldQuery& query, int64_t row_bytes) const;

  // Wraps `done`, so that some of the rows go to the query's shadow once it has run.
  OnMessages ThenShadowed(const HeldQuery& query, const ScoredRows& scored, OnMessages done) const;

  // The rest are for the decision log, and are in recording.cc.

  // Keeps the request's options as JSON, for the records of its rows.
  absl::Status NoteOptions(const google::protobuf::Message& request);
  // Gives the query what its records need. UNAVAILABLE if the log cannot be written.
  absl::Status PrepareToRecord(HeldQuery& query) const;
  RecordHeading HeadingOf(std::string_view kind, const ServedModel& model,
                          std::string_view asked_for, std::string_view options) const;
  // Wraps `done`, so that it runs once the rows and their answers are on the disk.
  OnMessages OnceRecorded(const HeldQuery& query, const ScoredRows& scored, OnMessages done) const;
  // If `reply` is not null, the messages are recorded too, under that heading.
  void Commit(std::vector<std::string> records, const RecordHeading* reply, Messages messages,
              OnMessages done) const;

  std::string options_json_ = "{}";
  std::string pinned_as_;                   // The model, as the caller named it.
  std::shared_ptr<const HeldQuery> query_;  // Null once all of its pieces have started.
  int64_t piece_rows_ = 0;
  int64_t next_row_ = 0;
  int64_t rows_accepted_ = setting().unary ? 0 : caller().first_row;
};

}  // namespace understory
