// The flags of `understory serve`, with their defaults. docs/reference/server.md says what each
// does.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace understory {

enum class DeviceChoice : uint8_t { kAuto, kCpu, kCuda };

struct ServerOptions {
  std::string models;
  std::string name;
  double poll_seconds = 2;  // 0 for never.

  // Each is HOST:PORT, where port 0 takes any free one. An empty one opens no socket.
  std::string listen = "127.0.0.1:50051";
  std::string metrics = "127.0.0.1:9464";
  std::string health;
  std::string http;

  // For HTTP. The routes are those that Vertex AI asks for.
  std::vector<std::string> allow_hosts;
  std::vector<std::string> allow_origins;
  std::string health_route;
  std::string predict_route;

  DeviceChoice device = DeviceChoice::kAuto;
  int threads = 0;           // 0 sizes the pool from the CPU quota.
  int64_t gpu_min_rows = 0;  // 0 measures it for each model.

  int64_t memory_mib = 0;  // 0 for what the container or the machine has.
  // For these four, 0 takes a share of that. See MemoryPlan.
  int64_t model_memory_mib = 0;
  int64_t fit_memory_mib = 0;
  int64_t max_request_mib = 0;
  int64_t max_queue_mib = 0;

  int64_t gpu_memory_mib = 0;  // 0 for all of the card.
  int64_t background_table_mib = 256;

  int max_connections = 1000;
  int max_calls = 4096;
  int max_queue_ms = 20;
  double max_work_seconds = 60;
  double max_connection_age_seconds = 0;  // 0 for no limit.

  double linger_seconds = 2;
  double drain_seconds = 20;

  // Paths of files.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string tokens;
  std::string admin_tokens;

  std::string decisions;  // The decision log's folder; empty for none.
  int64_t decisions_file_mib = 128;
  double decisions_days = 0;  // 0 keeps everything.

  bool log_calls = false;
  int watch_columns = 64;
  int64_t watch_series = 10'000;
};

}  // namespace understory
