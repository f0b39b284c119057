// A whole server. It builds the devices, the repository and its loader, the gRPC and HTTP ports,
// the metrics and the decision log, joins them together, and stops them in a safe order.
//
// `understory serve` runs one that callers share. The other commands run one privately, with no
// sockets, and reach it through InProcessChannel.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/engine.h"
#include "models/base/budget.h"
#include "server/options.h"
#include "server/telemetry/log.h"
#include "server/telemetry/state.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace understory {

// What the program around a server decides, as against what its user's flags do.
struct ServerSetup {
  // What ServerOptions::models names. All but the first are for a server within a command, whose
  // one model goes by the name "local".
  enum class Source : uint8_t { kRepository, kBundle, kPreprocessing, kNothing };

  Source source = Source::kRepository;
  std::string second_bundle;  // With kBundle: the path of "local:2", if there is one.
  // Tests supply the CUDA emulator here. The budgets are for GPU and for pinned memory.
  std::function<absl::StatusOr<Device>(std::shared_ptr<Budget>, std::shared_ptr<Budget>)> open_gpu;
  Log log = [](const LogLine&) {};
  Build build;
};

class Server {
 public:
  // Returns once the models are warm and the ports are open. Fails if no model loads. The health
  // port and that of HTTP open before the models load.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const ServerSetup& setup);

  // Takes no more calls, gives those in flight until the drain's end, and then cancels them.
  ~Server();

  // Has the folder of models read again at once, in the background.
  void Reload();

  // Says that it is not ready, and goes on serving for a while so that balancers can notice.
  void Linger();

  // A channel that needs no socket. It buffers almost nothing, so read and write concurrently.
  std::shared_ptr<grpc::Channel> InProcessChannel() const;

  int port() const;
  int http_port() const;
  int metrics_port() const;
  int health_port() const;

 private:
  struct Parts;

  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace understory
