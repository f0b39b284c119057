// One call that brings rows, such as Predict or Fit, whichever transport carries its messages.
//
// A transport drives it through these steps. For a streaming call, Stream does so on its behalf.
//
//   Admit        once; the server may have no room for another call
//   Accept       for each request: parses it, checks it, and claims its memory
//   StartPiece   while HasPiece: computes a *piece*, a run of that request's rows, and its replies
//   Conclude     once the requests and pieces have ended; it may give a last reply, as Fit does
//   End          once, with the call's status
//
// A unary call has one request and one piece, and needs no Conclude.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "google/protobuf/arena.h"
#include "google/protobuf/message.h"
#include "server/calls/environment.h"
#include "server/replies/replies.h"

namespace understory {

// A request may take this much memory once parsed, besides its buffers. Two bytes on the wire can
// be an empty record of fifty.
inline constexpr uint64_t kMostParsedBytes = 256 << 20;

struct Replies {
  Messages messages;
  Admission::Ticket held;  // Their claim on the server's memory.
};

// A parsed request, and its claim on the server's memory.
struct Request {
  template <typename Message>
  const Message& as() const {
    return static_cast<const Message&>(*message);
  }

  google::protobuf::Arena arena;
  google::protobuf::Message* message = nullptr;
  Admission::Ticket held;
};

// The status of parsing a message's binary form, which gives no reason of its own.
absl::Status Parsed(bool is_valid, const google::protobuf::Message& message);

// Cancel may be called at any time; the other methods by one thread at a time. The call must live
// until each callback that it was given has run, which may be at once or on another thread.
class Call {
 public:
  // Fills in a request, or says how it is malformed. At short intervals it should ask
  // whether the message's arena may go on growing, and stop if not.
  using MayGrow = absl::FunctionRef<bool()>;
  using Parse = absl::FunctionRef<absl::Status(google::protobuf::Message&, MayGrow)>;
  using Accepted = absl::AnyInvocable<void(absl::Status) &&>;
  using Done = absl::AnyInvocable<void(absl::StatusOr<Replies>) &&>;

  struct Setting {
    const CallEnvironment& env;
    std::string_view method;           // A literal.
    bool unary = false;                // Its one request must be one piece of one reply.
    Caller caller;                     // The call moves it to its holder.
    std::shared_ptr<const Loan> loan;  // Only a caller in this process can have one.
    // Its reply is sent as text, which takes more memory but may be of any size.
    bool as_text = false;
  };

  virtual ~Call() = default;

  // UNAVAILABLE if the server has no room for another call. It comes before any other method.
  absl::Status Admit();

  // Reads and checks the next request, once the last has no pieces left to start.
  void Accept(int64_t bytes, Parse parse, Accepted accepted);
  virtual bool HasPiece() const = 0;
  virtual size_t MostPiecesAtOnce() const = 0;
  virtual void StartPiece(Done done) = 0;
  virtual void Conclude(Done done) { std::move(done)(Replies()); }

  // Whether the server is too busy for more than one of this call's pieces at a time.
  bool IsCrowded() const { return env().admission.IsFull(*holder_, kind_); }
  // Whether it is too busy for this call's next request. If so, `wake` is called later, on a
  // compute thread, with room for a request like the last.
  bool MustWait(Admission::Wake wake) const;

  // Says whether the call is waiting for its client. See Admission.
  void SetStalled(bool stalled) const { holder_->SetStalled(stalled); }
  // Counts bytes that are held for the call until the ticket ends.
  Admission::Ticket Hold(int64_t bytes) const { return Take({.bytes = bytes}); }

  void Cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }
  const Caller& caller() const { return holder_->caller; }
  bool is_unary() const { return setting_.unary; }
  // Null if the call names no model that is served.
  virtual const ServedModel* model() const { return nullptr; }
  const v1::ModelVersion* model_id() const { return model() ? &model()->id() : nullptr; }

  // Records the call in the metrics and the log.
  void End(const absl::Status& status) const;

 protected:
  Call(Setting setting, const google::protobuf::Message& prototype)
      : holder_(std::make_shared<Admission::Holder>(std::move(setting.caller), !setting.unary)),
        setting_(std::move(setting)),
        prototype_(prototype) {}

  virtual void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) = 0;

  // Counts `more` bytes for the request in hand, before they are allocated, and says what kind it
  // is. One that holds many bytes is bulk regardless. See Admission::Resize for the errors.
  absl::Status Claim(Admission::Kind kind, int64_t more = 0);
  Admission::Ticket Take(Admission::Load load) const {
    return env().admission.Take(holder_, kind_, load);
  }
  // Keeps the server from stopping until the ticket ends, even if the call does first.
  Admission::Ticket KeepOpen() const { return env().admission.KeepOpen(holder_); }
  // Marks the call as one that may be ended to free prepared memory, if it stalls.
  void NotePreparedMemory() const { holder_->has_prepared_memory = true; }

  // Runs `task` and then `then` on one of the environment's slow threads, as bulk work.
  // `nanoseconds` is a guess at its length.
  void RunSlowly(TaskThread& thread, double nanoseconds, absl::AnyInvocable<absl::Status() &&> task,
                 Accepted then);
  // The same on the preparing thread. If memory is short, it frees what it can and tries once more.
  void Prepare(double nanoseconds, absl::AnyInvocable<absl::Status(GoOn)> task, Accepted then);

  const CallEnvironment& env() const { return setting_.env; }
  const Setting& setting() const { return setting_; }
  Admission::Kind kind() const { return kind_; }
  bool is_first_request() const { return requests_ == 1; }
  const std::atomic<bool>* cancelled_flag() const { return &cancelled_; }

 private:
  const Admission::HolderPtr holder_;
  const Setting setting_;
  const google::protobuf::Message& prototype_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Admission::Ticket open_;
  std::atomic<bool> cancelled_ = false;
  int64_t requests_ = 0;
  std::weak_ptr<Request> request_;  // The latest one.
  int64_t request_bytes_ = 0;       // The memory that it holds.
  Admission::Kind kind_ = Admission::Kind::kQuick;
};

std::unique_ptr<Call> MakePredictCall(Call::Setting setting);
std::unique_ptr<Call> MakeExplainCall(Call::Setting setting);
std::unique_ptr<Call> MakeSummarizeCall(Call::Setting setting);
std::unique_ptr<Call> MakeCompareCall(Call::Setting setting);
std::unique_ptr<Call> MakeWhatIfCall(Call::Setting setting);
std::unique_ptr<Call> MakeRecourseCall(Call::Setting setting);
std::unique_ptr<Call> MakeTransformCall(Call::Setting setting);
std::unique_ptr<Call> MakeFitCall(Call::Setting setting);

}  // namespace understory
