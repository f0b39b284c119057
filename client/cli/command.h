// What the command line asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "client/cpp/connection.h"
#include "client/files/options.h"

namespace understory::cli {

enum class Verb : uint8_t {
  kServe,
  kPredict,
  kExplain,
  kSummarize,
  kFit,
  kTransform,
  kDescribe,
  kLoad,
  kHealth
};
enum class Format : uint8_t { kTable, kCsv, kJsonl };

// docs/operating.md says what each does.
struct ServeFlags {
  std::string models;
  double poll = 2;
  std::string listen = "127.0.0.1:50051";
  std::string metrics = "127.0.0.1:9464";
  std::string health;
  int64_t model_memory_mib = 0;
  int64_t fit_memory_mib = 0;
  int64_t gpu_memory_mib = 0;
  int64_t table_mib = 256;
  int max_request_mib = 64;
  int max_connections = 1000;
  int max_calls = 4096;
  int max_queue_ms = 20;
  int64_t max_queue_mib = 1024;
  double max_work_seconds = 60;
  double max_connection_age = 0;
  double linger = 2;
  double drain = 20;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string tokens;
  std::string admin_tokens;
  std::string log_format;  // Empty for text on a terminal, and otherwise JSON.
  bool log_calls = false;
  int watch_columns = 64;
};

// The enumerations are those of explanation.proto, with 0 for unset.
struct ExplainFlags {
  int method = 0;
  std::string background;
  uint32_t background_sample = 0;
  std::string background_weight;
  int unit = 0;
  std::string grouping;
  bool sparse = false;
  int interactions = 0;
  uint32_t top_pairs = 0;
  std::vector<uint32_t> pair_outputs;
  bool reasons = false;
  std::string outcome;
  int direction = 0;
  std::vector<std::string> exclude;
  std::optional<double> min_size;
  std::optional<int> top;
};

struct FitFlags {
  std::vector<std::string> categorical;
  std::vector<std::string> continuous;
  bool label_is_class = false;
  int fill = 0;                        // A FitOptions.Fill.
  std::vector<std::string> constants;  // COLUMN=NUMBER
  std::vector<std::string> orders;     // COLUMN=A,B,...
  bool no_flags = false;
  bool no_normalize = false;
  bool pass_missing = false;
  uint64_t min_count = 0;
  std::string training;
  std::string out;
  bool force = false;
};

struct LoadFlags {
  bool predict = false;
  int batch = 1;
  int concurrency = 1;
  double rate = 0;
  double seconds = 10;
  double timeout = 30;
};

struct HealthFlags {
  std::string check = "readiness";
  double timeout = 5;
};

struct Command {
  Verb verb = Verb::kServe;

  // For a server, embedded or not.
  std::string device = "auto";
  int threads = 0;
  int64_t gpu_min_rows = 0;
  ServeFlags serve;

  // For the others.
  std::string model;   // A path; or with `server`, name[:version].
  std::string server;  // Empty for an embedded one.
  ConnectOptions connection;
  std::string token_file;
  std::vector<std::string> rows;
  FileOptions files;
  std::string label;  // The columns of the rows that hold these.
  std::string weight;
  Format format = Format::kTable;
  bool reproducible = false;
  int64_t sample = 0;  // 0 for all rows.
  uint64_t seed = 0;
  bool targets = false;
  bool decode = false;
  ExplainFlags explain;
  FitFlags fit;
  LoadFlags load;
  HealthFlags health;
};

// The command; or, once help, the version or a usage error has been printed, the exit status.
std::variant<Command, int> ParseCommand(int argc, char** argv, const std::string& version);

}  // namespace understory::cli
