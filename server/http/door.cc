#include "server/http/door.h"

#include <utility>

#include "absl/strings/match.h"
#include "models/base/status.h"
#include "models/base/suggest.h"
#include "models/base/text.h"
#include "server/http/errors.h"
#include "server/scheduler/overload.h"

namespace understory::http {
namespace {

// Reading or writing more than this would hold other callers up for over a millisecond or so.
constexpr int64_t kMostInlineBytes = 128 << 10;
// A body up to this size may prove to be a quick request, so bulk work must not turn it away.
constexpr int64_t kMostUnclassifiedBytes = 512 << 10;
constexpr int kMostLargeAnswers = 16;

// For a path that ends in ":ACTION" and has no route: says which actions it could have had.
absl::Status CheckAction(const Routes& routes, std::string_view path) {
  const std::string_view subject = path.substr(0, path.rfind(':'));
  std::vector<std::string_view> actions;
  for (const Route& route : routes) {
    const std::string_view pattern = route.path;
    const size_t colon = pattern.rfind(':');
    if (colon != pattern.npos && Match(pattern.substr(0, colon), subject)) {
      actions.push_back(pattern.substr(colon));
    }
  }
  if (actions.empty()) return absl::OkStatus();
  const std::string_view asked = path.substr(subject.size());
  return absl::NotFoundError(
      absl::StrCat("nothing is served at ", Quote(path), "; ", Suggest(asked, actions)));
}

}  // namespace

// One request, from its head to its reply. It keeps itself alive while it works, and keeps its
// claims on memory until its reply has been written.
class Door::RoutedExchange final : public Exchange,
                                   public std::enable_shared_from_this<RoutedExchange> {
 public:
  RoutedExchange(Door& door, Request sent) : door_(door), env_(door.handler_.env) {
    request = std::move(sent);
    caller_ = Caller::Of(request.Header("x-request-id"), request.Header("traceparent"),
                         request.Header("understory-key"), request.peer);
    if (env_.decisions != nullptr) {
      caller_.token_name = door.handler_.authorizer.NameOf(request.Header("authorization"));
      caller_.certificate = request.certificate;
    }
    caller_.abort = [abort = request.abort](const absl::Status&) { abort(); };
    allowed_ = RouteAndAuthorize();
  }
  ~RoutedExchange() override {
    if (is_large_answer_) --door_.large_answers_;
  }

  absl::Status Expect(int64_t bytes) override {
    RETURN_IF_ERROR(allowed_);
    RETURN_IF_ERROR(Claim(std::max<int64_t>(bytes - claimed_, 0)));
    upload_->SetStalled(false);  // It has made progress, so its stall is timed afresh.
    upload_->SetStalled(true);
    return absl::OkStatus();
  }

  void Start(Respond respond) override {
    respond_ = std::move(respond);
    if (upload_ != nullptr) upload_->SetStalled(false);
    if (is_preflight_) return Finish({.status = 204});
    if (!allowed_.ok()) return Fail(allowed_);
    if (route_->is_slow) {
      is_large_answer_ = true;
      if (++door_.large_answers_ > kMostLargeAnswers) return Fail(Overloaded(absl::Seconds(1)));
    }
    RunOrDefer(route_->is_slow ? kMostInlineBytes : std::ssize(request.body),
               &RoutedExchange::Begin);
  }

  void Cancel() override {
    const MutexLock lock(mutex_);
    cancelled_ = true;
    if (started_ != nullptr) started_->Cancel();
  }

  Reply Refuse(const absl::Status& why) override {
    const bool was_ended = upload_ != nullptr && upload_->was_ended();
    const absl::Status status = was_ended ? Overloaded(absl::Seconds(1)) : why;
    if (route_ != nullptr && route_->method != nullptr &&
        route_->method->access != Access::kProbe) {
      env_.Record(route_->method->name, caller_, nullptr, status, start_);
    }
    ReleaseBody();
    return WithCommonHeaders(ErrorOf(status));
  }

 private:
  // Finds the route, and makes every check that needs no body.
  absl::Status RouteAndAuthorize() {
    const std::string_view path =
        std::string_view(request.target).substr(0, request.target.find('?'));
    for (const Route& route : door_.options_.routes) {
      auto parts = Match(route.path, path);
      if (parts && route.verb != request.verb) other_verb_ = route.verb;
      if (!parts || route.verb != request.verb) continue;
      route_ = &route;
      parts_ = *std::move(parts);
      break;
    }
    RETURN_IF_ERROR(door_.options_.guard.Check(request));
    is_preflight_ = request.verb == "OPTIONS" && door_.options_.guard.IsWelcome(request);
    if (route_ == nullptr && request.verb == "POST" && absl::StrContains(path, ':')) {
      RETURN_IF_ERROR(CheckAction(door_.options_.routes, path));
    }
    if (route_ == nullptr && !other_verb_.empty()) {
      return WithHttpStatus(405, Invalid("this path takes ", other_verb_));
    }
    if (route_ == nullptr) {
      return absl::NotFoundError(absl::StrCat("nothing is served at ", Quote(path)));
    }
    const Access access = route_->method != nullptr ? route_->method->access : route_->access;
    RETURN_IF_ERROR(door_.handler_.Allows(access, request.Header("authorization")));
    if (access != Access::kProbe && door_.options_.is_starting()) {
      return absl::UnavailableError("the server is loading its models");
    }
    if (const std::string* coding = request.Find("content-encoding");
        coding && !absl::EqualsIgnoreCase(*coding, "identity")) {
      return WithHttpStatus(415, Invalid("a compressed body is not taken; send it as it is"));
    }
    return absl::OkStatus();
  }

  // A body and its parsed form count as a bulk call of their own, until the real one has them.
  absl::Status Claim(int64_t more) {
    claimed_ += more;
    if (upload_ == nullptr) {
      if (route_->method == nullptr || route_->method->access == Access::kProbe) {
        return absl::ResourceExhaustedError("this path takes no body");
      }
      upload_ = std::make_shared<Admission::Holder>(caller_, false);
      ASSIGN_OR_RETURN(upload_open_, env_.admission.Open(upload_));
    }
    return env_.admission.Resize(upload_bytes_, upload_, Admission::Kind::kBulk, claimed_,
                                 claimed_ > kMostUnclassifiedBytes);
  }

  void ReleaseBody() {
    request.body = std::string();
    incoming_.reset();
    translation_.fill = nullptr;
    upload_bytes_ = {};
    upload_open_ = {};
  }

  // Runs a step that handles this many bytes: here if they are few, and else on the slow thread.
  void RunOrDefer(int64_t bytes, void (RoutedExchange::*step)()) {
    if (bytes < kMostInlineBytes) return (this->*step)();
    door_.slow_.Post([self = shared_from_this(), step] { ((*self).*step)(); }, bytes, request.peer);
  }

  void Begin() {
    // What a small body needs is gone again before its thread takes another.
    const auto claim = [this](int64_t more) {
      return upload_ == nullptr && more < 64 * kSmallBytes ? absl::OkStatus() : Claim(more);
    };
    Incoming& incoming =
        incoming_.emplace(request, env_.repository, caller_, std::move(parts_), claim);
    if (route_->method == nullptr) {
      absl::StatusOr<Reply> reply = UnlessOutOfMemory([&] { return route_->answer(incoming); });
      return Finish(reply.ok() ? *std::move(reply) : ErrorOf(reply.status()));
    }
    absl::StatusOr<Translation> translation =
        UnlessOutOfMemory([&] { return route_->translate(incoming); });
    if (!translation.ok()) return Fail(translation.status());
    translation_ = *std::move(translation);
    method_ = translation_.method != nullptr ? translation_.method : route_->method;
    method_->kind == Method::Kind::kAdmin ? CallAdminMethod() : CallRowsMethod();
  }

  void CallAdminMethod() {
    const auto is_cancelled = [this] {
      const MutexLock lock(mutex_);
      return cancelled_;
    };
    door_.handler_.Handle(*method_,
                          {request.Header("authorization"), caller_, std::ssize(request.body),
                           translation_.fill, is_cancelled},
                          [self = shared_from_this()](absl::StatusOr<AdminReply> reply) {
                            self->ReleaseBody();
                            if (!reply.ok()) return self->Finish(self->ErrorOf(reply.status()));
                            self->replies_.messages = OneMessage(std::move(reply->message));
                            self->admin_ = *std::move(reply);
                            self->WriteSoon();
                          });
  }

  void CallRowsMethod() {
    call_ = method_->make({.env = env_,
                           .method = method_->name,
                           .unary = method_->kind == Method::Kind::kUnary,
                           .caller = caller_,
                           .as_text = true});
    {
      const MutexLock lock(mutex_);
      started_ = call_.get();
      if (cancelled_) call_->Cancel();
    }
    if (const absl::Status admitted = call_->Admit(); !admitted.ok()) return End(admitted);
    // The body goes as soon as the call has its rows.
    const auto fill = [this](google::protobuf::Message& message, Call::MayGrow may_grow) {
      absl::Status status = translation_.fill(message, may_grow);
      ReleaseBody();
      return status;
    };
    call_->Accept(std::max(std::ssize(request.body), translation_.bytes), fill,
                  [self = shared_from_this()](const absl::Status& status) {
                    status.ok() ? self->Compute() : self->End(self->UnlessTooLarge(status));
                  });
  }

  // A body can itself be what fills the queue, and then to try again would be in vain.
  absl::Status UnlessTooLarge(const absl::Status& status) const {
    if (!absl::IsUnavailable(status) || !env_.admission.FillsQueue(claimed_)) return status;
    return absl::ResourceExhaustedError(absl::StrCat(
        "the body takes ", claimed_ >> 20,
        " MiB once parsed, which fills the server's queue; send fewer rows at a time"));
  }

  // A unary call is one piece. An upload has any number, and its reply is its conclusion.
  void Compute() {
    const bool is_last = call_->is_unary() || !call_->HasPiece();
    Call::Done done = [self = shared_from_this(), is_last](absl::StatusOr<Replies> replies) {
      if (!replies.ok()) return self->End(replies.status());
      if (!is_last) return self->Compute();
      self->replies_ = *std::move(replies);
      self->End(absl::OkStatus());
    };
    if (is_last && !call_->is_unary()) return call_->Conclude(std::move(done));
    call_->StartPiece(std::move(done));
  }

  void End(const absl::Status& status) {
    call_->End(status);
    status.ok() ? WriteSoon() : Finish(ErrorOf(status));
  }

  void WriteSoon() {
    RunOrDefer(4 * replies_.messages.front()->ByteSizeLong(), &RoutedExchange::Write);
  }

  void Write() {
    absl::StatusOr<Reply> reply =
        UnlessOutOfMemory([&] { return translation_.write(*replies_.messages.front()); });
    replies_.messages.clear();
    translation_.write = nullptr;
    if (call_ != nullptr && reply.ok()) replies_.held = call_->Hold(std::ssize(reply->body));
    Finish(reply.ok() ? *std::move(reply) : ErrorOf(reply.status()));
  }

  Reply ErrorOf(const absl::Status& status) const {
    Reply reply = ErrorReply(status, route_ != nullptr && route_->has_mlflow_errors);
    if (reply.status == 405) reply.headers.emplace_back("Allow", other_verb_);
    return reply;
  }

  Reply WithCommonHeaders(Reply reply) const {
    auto& headers = reply.headers;
    headers.insert(headers.end(), {{"X-Request-Id", caller_.request_id},
                                   {"X-Content-Type-Options", "nosniff"},
                                   {"Cross-Origin-Resource-Policy", "same-origin"},
                                   {"Cache-Control", "no-store"}});
    if (const v1::ModelVersion* model = call_ != nullptr ? call_->model_id() : nullptr) {
      headers.emplace_back("Understory-Version", absl::StrCat(model->version()));
    }
    if (!door_.options_.guard.IsWelcome(request)) return reply;
    headers.insert(headers.end(),
                   {{"Access-Control-Allow-Origin", std::string(request.Header("origin"))},
                    {"Access-Control-Allow-Headers",
                     "authorization, content-type, traceparent, understory-key, x-request-id"},
                    {"Access-Control-Expose-Headers", "*"}});
    return reply;
  }

  void Fail(const absl::Status& status) { std::move(respond_)(Refuse(status)); }

  void Finish(Reply reply) {
    if (call_ != nullptr) call_->SetStalled(true);
    std::move(respond_)(WithCommonHeaders(std::move(reply)));
  }

  Door& door_;
  const CallEnvironment& env_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Caller caller_;
  Respond respond_;

  // From the head.
  const Route* route_ = nullptr;
  std::vector<std::string> parts_;
  std::string other_verb_;  // One that the path takes.
  bool is_preflight_ = false;
  absl::Status allowed_;

  // For the body.
  Admission::HolderPtr upload_;
  Admission::Ticket upload_open_;
  Admission::Ticket upload_bytes_;
  int64_t claimed_ = 0;
  std::optional<Incoming> incoming_;

  // For the answer.
  Translation translation_;
  const Method* method_ = nullptr;
  std::unique_ptr<Call> call_;
  Replies replies_;
  AdminReply admin_;
  bool is_large_answer_ = false;

  Mutex mutex_;
  Call* started_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
};

absl::StatusOr<std::unique_ptr<Door>> Door::Open(Options options, const AdminHandler& handler) {
  ListenerOptions listening = options.listener;
  auto door = std::make_unique<Door>(std::move(options), handler);
  listening.open_exchange = [&own = *door](Request request) {
    return std::make_shared<RoutedExchange>(own, std::move(request));
  };
  ASSIGN_OR_RETURN(door->listener_, Listener::Open(std::move(listening)));
  return door;
}

}  // namespace understory::http
