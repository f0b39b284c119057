// Parses the command line into a Command, which holds the subcommand (the verb) and its flags.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "client/cpp/connection.h"
#include "client/files/options.h"
#include "server/options.h"

namespace understory::cli {

enum class Verb : uint8_t {
  kServe,
  kPredict,
  kExplain,
  kSummarize,
  kCompare,
  kReplay,
  kWhatIf,
  kRecourse,
  kFit,
  kTransform,
  kDescribe,
  kList,
  kLoad,
  kHealth
};
enum class Format : uint8_t { kTable, kCsv, kJsonl, kParquet };

// The int fields hold values of the enumerations in explanation.proto, with 0 for unset.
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

struct VaryFlags {
  std::vector<std::string> columns;
  std::vector<std::string> up;
  std::vector<std::string> down;
  // Each of these is COLUMN=VALUE.
  std::vector<std::string> mins;
  std::vector<std::string> maxes;
  std::vector<std::string> categories;
  std::vector<std::string> steps;
  std::vector<std::string> costs;
  std::vector<std::string> spreads;
};

// See RecourseRequest.
struct RecourseFlags {
  std::string to;
  std::optional<double> min_prediction;
  std::optional<double> max_prediction;
  std::optional<uint32_t> output;
  std::optional<double> min_score;
  std::optional<double> max_score;
  std::optional<uint32_t> alternatives;
  std::optional<double> seconds;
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

  ServerOptions serve;     // For `serve`, and for the server that other verbs embed.
  std::string log_format;  // Empty for text on a terminal, and otherwise JSON.

  // For the verbs other than `serve`.
  std::string model;   // A path; or with `server`, name[:version].
  std::string other;   // The same, for the version that it is compared with.
  std::string server;  // Empty to run a server inside this process.
  ConnectOptions connection;
  std::string token_file;
  std::vector<std::string> rows;
  FileOptions files;
  std::string label;  // The names of the columns that hold labels, weights and groups.
  std::string weight;
  std::string by;
  std::string request_id;  // The one call that `replay` is about.
  Format format = Format::kTable;
  std::string out;  // Empty for standard output.
  bool reproducible = false;
  int64_t sample = 0;  // 0 for all rows.
  uint64_t seed = 0;
  bool targets = false;
  bool decode = false;
  ExplainFlags explain;
  VaryFlags vary;
  RecourseFlags recourse;
  FitFlags fit;
  LoadFlags load;
  HealthFlags health;
};

// Returns the command, or the exit status if it printed help, the version or a usage error.
std::variant<Command, int> ParseCommand(int argc, char** argv, const std::string& version);

}  // namespace understory::cli
