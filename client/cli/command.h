// What the command line asks for.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "client/files/options.h"

namespace understory::cli {

enum class Verb : uint8_t { kServe, kPredict, kExplain, kDescribe };
enum class Format : uint8_t { kTable, kCsv, kJsonl };

struct Command {
  Verb verb = Verb::kServe;

  // For a server, embedded or not.
  std::string device = "auto";
  int threads = 0;

  // serve
  std::string models;
  std::string listen = "127.0.0.1:50051";
  std::string metrics = "127.0.0.1:9464";
  int max_request_mib = 64;

  // The others.
  std::string model;   // A path; or with `server`, name[:version].
  std::string server;  // Empty for an embedded one.
  std::vector<std::string> rows;
  FileOptions files;
  Format format = Format::kTable;
  bool reproducible = false;
  bool sparse = false;
  int64_t sample = 0;  // 0 for all rows.
  uint64_t seed = 0;
  int top = 20;
};

// The command; or, once help or a usage error has been printed, the exit status.
std::variant<Command, int> ParseCommand(int argc, char** argv);

}  // namespace understory::cli
