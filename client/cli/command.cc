#include "client/cli/command.h"

#include <map>

#include "CLI/CLI.hpp"

namespace understory::cli {
namespace {

constexpr int kUsageError = 2;

template <typename Value>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag,
                       const std::map<std::string, Value>& choices, Value& value,
                       const std::string& help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& [name, choice] : choices) names.push_back(name);
  return app
      .add_option_function<std::string>(
          flag, [choices, &value](const std::string& name) { value = choices.at(name); }, help)
      ->check(CLI::IsMember(names));
}

std::string CheckAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  int port = -1;
  const bool valid = colon != std::string::npos && colon > 0 &&
                     CLI::detail::lexical_cast(address.substr(colon + 1), port) && port >= 0 &&
                     port <= 65535;
  return valid ? "" : "it must be HOST:PORT, such as 127.0.0.1:50051";
}

std::vector<CLI::Option*> AddDevice(CLI::App& app, Command& command) {
  return {app.add_option("--device", command.device, "Where to compute; auto prefers a GPU")
              ->check(CLI::IsMember({"auto", "cpu", "cuda"})),
          app.add_option("--threads", command.threads, "Compute threads; by default, the CPU quota")
              ->check(CLI::Range(1, 4096))};
}

void AddModel(CLI::App& app, Command& command) {
  app.add_option("MODEL", command.model,
                 "A model file or bundle folder; with --server, name[:version]")
      ->required();
  CLI::Option* server =
      app.add_option("--server", command.server, "Ask this server")->type_name("HOST:PORT");
  for (CLI::Option* option : AddDevice(app, command)) option->excludes(server);
}

void AddFileOptions(CLI::App& app, FileOptions& files) {
  const std::string group = "Reading rows, where a file is ambiguous";
  AddChoice(
      app, "--rows-format",
      {{"csv", RowsFormat::kCsv}, {"jsonl", RowsFormat::kJsonl}, {"libsvm", RowsFormat::kLibsvm}},
      files.format, "The files' format")
      ->group(group);
  app.add_option("--encoding", files.encoding, "Their encoding, such as ISO-8859-2")->group(group);
  AddChoice<std::optional<char>>(
      app, "--delimiter", {{",", ','}, {";", ';'}, {"|", '|'}, {"tab", '\t'}, {"space", ' '}},
      files.delimiter, "What stands between cells")
      ->group(group);
  AddChoice<std::optional<char>>(app, "--decimal", {{".", '.'}, {",", ','}}, files.decimal,
                                 "The decimal mark")
      ->group(group);
  app.add_flag_function(
         "--header,!--no-header", [&](int64_t count) { files.header = count > 0; },
         "Whether the first line is a header")
      ->group(group);
  app.add_flag("--skip-empty-rows", files.skip_empty_rows, "Skip lines that have only delimiters")
      ->group(group);
  app.add_option("--columns", files.columns,
                 "The file's columns in order; - leaves one out, and ... stands for the model's")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B,...")
      ->group(group);
}

void AddScoring(CLI::App& app, Command& command) {
  AddModel(app, command);
  app.add_option("ROWS", command.rows,
                 "CSV, TSV, JSON Lines or LIBSVM files, gzipped or not; - is standard input")
      ->required();
  AddChoice(app, "--format",
            {{"table", Format::kTable}, {"csv", Format::kCsv}, {"jsonl", Format::kJsonl}},
            command.format, "How to print the results; table by default");
  app.add_flag("--reproducible", command.reproducible,
               "Give a row the same bits in any batch, on the CPU");
  app.add_flag("--keep-going", command.files.keep_going,
               "Report a row with a bad cell in its place, and go on");
  CLI::Option* sample =
      app.add_option("--sample", command.sample, "Score only this many rows, picked at random")
          ->check(CLI::PositiveNumber);
  app.add_option("--seed", command.seed, "Which sample; 0 by default")->needs(sample);
  AddFileOptions(app, command.files);
}

}  // namespace

std::variant<Command, int> ParseCommand(int argc, char** argv) {
  Command command;
  CLI::App app("Predictions and exact SHAP explanations from tree ensembles.", "understory");
  app.require_subcommand(1);
  const auto add = [&](Verb verb, const char* name, const char* help) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&command, verb] { command.verb = verb; });
  };

  CLI::App& serve = add(Verb::kServe, "serve", "Serve a folder of models over gRPC");
  serve.add_option("--models", command.models, "A folder of NAME/VERSION/ bundles")
      ->type_name("DIR")
      ->required();
  serve.add_option("--listen", command.listen, "Where to serve gRPC")
      ->type_name("HOST:PORT")
      ->check(CheckAddress)
      ->capture_default_str();
  serve.add_option("--metrics", command.metrics, "Where to serve /metrics")
      ->type_name("HOST:PORT")
      ->check(CheckAddress)
      ->capture_default_str();
  serve.add_option("--max-request-mib", command.max_request_mib, "The largest request")
      ->check(CLI::Range(1, 2047))
      ->capture_default_str();
  AddDevice(serve, command);

  AddScoring(add(Verb::kPredict, "predict", "Print each row's prediction"), command);

  CLI::App& explain =
      add(Verb::kExplain, "explain", "Print each row's prediction and each column's contribution");
  AddScoring(explain, command);
  explain.add_flag("--sparse", command.sparse, "Leave out the columns that no tree uses");
  explain.add_option("--top", command.top, "How many columns a table shows")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();

  AddModel(add(Verb::kDescribe, "describe", "Print what a model is and which columns it takes"),
           command);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  return command;
}

}  // namespace understory::cli
