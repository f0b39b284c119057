#include "client/cli/command.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "client/cli/environment.h"
#include "client/cli/flags.h"
#include "client/cli/help.h"

namespace understory::cli {
namespace {

constexpr int kUsageError = 2;

// Returns the exit status for wrong usage. `verb` is null if there is none.
int SayUsage(const std::string& fault, const CLI::App* verb) {
  std::cerr << "understory: " << Printable(fault) << "\n"
            << (verb != nullptr ? UsageLine(*verb) : "") << "Run \"understory help"
            << (verb != nullptr ? " " + verb->get_name() : "") << "\" for more.\n";
  return kUsageError;
}

CLI::Option* AddServer(CLI::App& app, Command& command) {
  Heading(app, "Where to compute");
  const bool has_default = app.get_name() == "health" || app.get_name() == "list";
  CLI::Option* server =
      AddText(app, "--server", command.server, "HOST:PORT",
              has_default ? "Ask this server; " + command.serve.listen + " by default"
                          : "Ask this server, where MODEL is a name");
  ConnectOptions& connection = command.connection;
  for (CLI::Option* option :
       {app.add_flag("--tls", connection.tls, "Use TLS, trusting the system's authorities"),
        app.add_option("--tls-ca", connection.ca, "Use TLS, trusting this authority")
            ->type_name("FILE"),
        app.add_option("--tls-cert", connection.certificate, "A client certificate")
            ->type_name("FILE"),
        app.add_option("--tls-key", connection.key, "That certificate's private key")
            ->type_name("FILE"),
        AddText(app, "--token-file", command.token_file, "FILE",
                "A bearer token; or set UNDERSTORY_TOKEN")}) {
    if (!has_default) option->needs(server);
  }
  if (app.get_name() == "load" || has_default) return server;
  for (CLI::Option* option : AddDevice(app, command)) option->excludes(server);
  return server;
}

void AddModel(CLI::App& app, Command& command) {
  app.add_option("MODEL", command.model,
                 "A model file or bundle folder; with --server, name[:version]")
      ->required();
}

void AddRows(CLI::App& app, Command& command) {
  app.add_option("ROWS", command.rows,
                 "Parquet, Arrow, CSV, JSON or LIBSVM files, or folders; - is standard input")
      ->required();
}

void AddFormat(CLI::App& app, Command& command) {
  AddChoice(app, "--format",
            {{"table", Format::kTable}, {"csv", Format::kCsv}, {"jsonl", Format::kJsonl}},
            command.format, "How to print the results; table by default");
}

void AddFileOptions(CLI::App& app, FileOptions& files) {
  Heading(app, "Reading rows, where a file is ambiguous");
  AddChoice(
      app, "--rows-format",
      {{"csv", RowsFormat::kCsv}, {"jsonl", RowsFormat::kJsonl}, {"libsvm", RowsFormat::kLibsvm}},
      files.format, "The files' format");
  app.add_option("--encoding", files.encoding,
                 "Their encoding if it is not UTF-8, such as Windows-1252")
      ->type_name("NAME");
  AddChoice<std::optional<char>>(
      app, "--delimiter", {{",", ','}, {";", ';'}, {"|", '|'}, {"tab", '\t'}, {"space", ' '}},
      files.delimiter, "What stands between cells");
  AddChoice<std::optional<char>>(app, "--decimal", {{".", '.'}, {",", ','}}, files.decimal,
                                 "The decimal mark");
  app.add_flag_function(
      "--header,!--no-header", [&](int64_t count) { files.header = count > 0; },
      "Whether the first line is a header");
  app.add_flag("--keep-empty-rows,!--skip-empty-rows", files.keep_empty_rows,
               "Score a line of delimiters alone as missing values; by default it is skipped");
  AddChoice(app, "--spaces", {{"keep", Spaces::kKeep}, {"drop", Spaces::kDrop}}, files.spaces,
            "What to do with spaces around a CatBoost category");
  AddList(app, "--columns", files.columns,
          "The file's columns in order; - leaves one out, and ... stands for the model's");
}

void AddScoring(CLI::App& app, Command& command) {
  AddModel(app, command);
  if (app.get_name() == "compare") {
    app.add_option("OTHER", command.other, "The version to compare it with")->required();
  }
  AddRows(app, command);
  AddFormat(app, command);
  app.add_flag("--reproducible", command.reproducible,
               "Give a row the same bits in any batch, on the CPU");
  app.add_flag("--keep-going", command.files.keep_going, "Report a row with a bad cell, and go on");
  AddNumber(app, "--sample", command.sample, 1, 1e18,
            "Score only this many rows, picked at random");
  app.add_option("--seed", command.seed, "Which random sample; 0 by default")->type_name("N");
}

void AddKeep(CLI::App& app, Command& command) {
  AddList(app, "--keep", command.files.keep,
          "Columns to copy to the output as they are, such as ids");
}

void AddOutput(CLI::App& app, Command& command) {
  AddKeep(app, command);
  AddText(app, "--out", command.out, "FILE",
          "Write this .parquet, .csv or .jsonl file, whole or not at all");
}

// Takes the format from the suffix of --out, and each kept column once.
void SettleOutput(const CLI::App& app, Command& command) {
  std::set<std::string> seen;
  std::erase_if(command.files.keep,
                [&](const std::string& name) { return !seen.insert(name).second; });
  if (command.out.empty()) return;
  const std::map<std::string, Format> formats = {
      {".csv", Format::kCsv}, {".jsonl", Format::kJsonl}, {".parquet", Format::kParquet}};
  const auto found =
      formats.find(absl::AsciiStrToLower(std::filesystem::path(command.out).extension().string()));
  if (found == formats.end()) {
    throw CLI::ValidationError("--out", "it must end in .parquet, .csv or .jsonl");
  }
  if (app.count("--format") > 0 && command.format != found->second) {
    throw CLI::ValidationError("--format", "it differs from the suffix of --out; leave it out");
  }
  command.format = found->second;
}

void AddTallying(CLI::App& app, Command& command) {
  AddText(app, "--weight", command.weight, "COLUMN", "How much each row counts");
  AddText(app, "--by", command.by, "COLUMN", "Give the figures for each of its values too");
}

void AddReplay(CLI::App& app, Command& command) {
  app.add_option("LOG", command.rows,
                 "The folder that serve --decisions wrote, or some of its files")
      ->required();
  AddText(app, "--models", command.serve.models, "PATH", "Where the bundles are, as for serve")
      ->required();
  AddText(app, "--request-id", command.request_id, "ID",
          "Print this call's decisions, and score only those");
  AddChoice(app, "--format", {{"table", Format::kTable}, {"jsonl", Format::kJsonl}}, command.format,
            "How to print the results; table by default");
  AddDevice(app, command);
}

void AddFit(CLI::App& app, Command& command) {
  FitFlags& flags = command.fit;
  AddRows(app, command);
  AddText(app, "--out", command.out, "FILE", "Where to write the state, such as preprocessing.json")
      ->required();
  app.add_flag("--force", flags.force, "Replace a file of another kind, or one beside a model");
  AddList(app, "--categorical", flags.categorical,
          "Without this and --continuous, all types are inferred");
  AddList(app, "--continuous", flags.continuous, "The columns of numbers");
  CLI::Option* label =
      AddText(app, "--label", command.label, "COLUMN", "What the model is to predict");
  app.add_flag("--label-is-class", flags.label_is_class, "The label's numbers are classes")
      ->needs(label);
  AddText(app, "--training", flags.training, "COLUMN",
          "Learn only from the rows where this is true or 1");
  AddChoice(app, "--fill", {{"median", 1}, {"mode", 2}, {"mean", 3}, {"constant", 4}}, flags.fill,
            "What replaces a missing number; the median by default");
  AddByColumn(app, "--constant", flags.constants, "NUMBER", "With --fill constant, in place of 0");
  AddByColumn(app, "--order", flags.orders, "A,B,...",
              "A column's or the label's categories, in order");
  AddNumber(app, "--min-count", flags.min_count, 1, 1e18, "Rarer categories become #na#");
  app.add_flag("--no-flags", flags.no_flags, "Make no NAME_na features");
  app.add_flag("--no-normalize", flags.no_normalize, "Leave numbers on their own scale");
  app.add_flag("--pass-missing", flags.pass_missing,
               "Allow gaps in numeric columns that had none in training");
}

void AddTransform(CLI::App& app, Command& command) {
  app.add_option("PREPROCESSING", command.model,
                 "What fit wrote, or a bundle folder; with --server, name[:version]")
      ->required();
  AddRows(app, command);
  AddFormat(app, command);
  app.add_flag("--targets", command.targets, "Add the label, with classes counted from 0");
  app.add_flag("--keep-going", command.files.keep_going,
               "Report a row with a bad cell in its place, and go on")
      ->excludes(
          app.add_flag("--decode", command.decode, "Go the other way, from features to columns"));
}

void AddLoad(CLI::App& app, Command& command) {
  LoadFlags& flags = command.load;
  app.add_option("MODEL", command.model, "name[:version]")->required();
  AddRows(app, command);
  AddFormat(app, command);
  app.add_flag("--predict", flags.predict, "Call Predict, and not Explain");
  AddNumber(app, "--batch", flags.batch, 1, 1 << 20, "Rows in each call");
  AddNumber(app, "--concurrency", flags.concurrency, 1, 10'000,
            "Callers, each of which waits for its reply")
      ->excludes(AddNumber(app, "--rate", flags.rate, 0.01, 1e7,
                           "Calls a second, whatever the replies do"));
  AddNumber(app, "--seconds", flags.seconds, 0.01, kDay, "For how long");
  AddNumber(app, "--timeout", flags.timeout, 0.001, kDay, "Each call's deadline, in seconds");
}

void AddHealth(CLI::App& app, Command& command) {
  AddChoice<std::string>(app, "--check", {{"readiness", "readiness"}, {"liveness", "liveness"}},
                         command.health.check, "What to ask about; readiness by default");
  AddNumber(app, "--timeout", command.health.timeout, 0.001, kDay, "Seconds to wait for an answer");
  AddServer(app, command);
}

}  // namespace

std::variant<Command, int> ParseCommand(int argc, char** argv, const std::string& version) {
  Command command;
  CLI::App app("Predictions and exact SHAP explanations from tree ensembles.", "understory");
  app.set_version_flag("--version", version, "Print the version, commit and back ends");
  app.require_subcommand(1);
  app.formatter_fn(
      [](const CLI::App* about, const std::string&, CLI::AppFormatMode) { return Help(*about); });
  const auto add = [&](Verb verb, const char* name, const char* help) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&command, verb] { command.verb = verb; });
  };

  CLI::App& serve = add(Verb::kServe, "serve", "Serve models over gRPC and HTTP");
  AddServe(serve, command);
  CLI::App& predict = add(Verb::kPredict, "predict", "Print each row's prediction");
  AddScoring(predict, command);
  AddOutput(predict, command);
  CLI::App& explain =
      add(Verb::kExplain, "explain", "Print each row's prediction and each column's contribution");
  AddScoring(explain, command);
  AddOutput(explain, command);
  AddExplaining(explain, command);
  AddReasons(explain, command.explain);
  CLI::App& summarize =
      add(Verb::kSummarize, "summarize", "Print how much each column matters over all the rows");
  AddScoring(summarize, command);
  AddTallying(summarize, command);
  AddExplaining(summarize, command);
  AddVary(summarize, command.vary, "Add these columns' partial dependence");
  CLI::App& compare =
      add(Verb::kCompare, "compare", "Print which decisions another version changes, and why");
  AddScoring(compare, command);
  AddKeep(compare, command);
  AddTallying(compare, command);
  AddExplaining(compare, command);
  for (const char* unused : {"--reproducible", "--method", "--grouping", "--sparse", "--top-pairs",
                             "--pair-outputs", "--interactions"}) {
    compare.remove_option(compare.get_option(unused));
  }
  AddReplay(add(Verb::kReplay, "replay", "Check a decision log, and score its rows again"),
            command);
  CLI::App& what_if =
      add(Verb::kWhatIf, "what-if", "Print each row's prediction as one column at a time varies");
  CLI::App& recourse =
      add(Verb::kRecourse, "recourse", "Print the cheapest change to each row that reaches a goal");
  for (CLI::App* varying : {&what_if, &recourse}) {
    AddScoring(*varying, command);
    varying->remove_option(varying->get_option("--reproducible"));  // They always are.
    AddKeep(*varying, command);
  }
  AddVary(what_if, command.vary, "The columns; by default, all");
  AddRecourse(recourse, command);
  CLI::App& fit = add(Verb::kFit, "fit", "Fit preprocessing to training rows");
  AddFit(fit, command);
  CLI::App& transform = add(Verb::kTransform, "transform", "Print each row's features");
  AddTransform(transform, command);
  CLI::App& describe =
      add(Verb::kDescribe, "describe", "Print what a model is and which columns it takes");
  AddModel(describe, command);
  CLI::App& load =
      add(Verb::kLoad, "load", "Drive a server with calls, and print throughput and latency");
  AddLoad(load, command);
  for (CLI::App* client : {&predict, &explain, &summarize, &compare, &what_if, &recourse, &fit,
                           &transform, &describe, &load}) {
    AddServer(*client, command)->required(client == &load);
    if (client != &describe) AddFileOptions(*client, command.files);
  }
  CLI::App& list =
      add(Verb::kList, "list", "Print a server's models, with their versions and labels");
  AddChoice(list, "--format", {{"table", Format::kTable}, {"jsonl", Format::kJsonl}},
            command.format, "How to print the results; table by default");
  AddServer(list, command);
  AddHealth(add(Verb::kHealth, "health", "Exit with 0 if a server is healthy, and 1 if not"),
            command);

  std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  if (words.empty()) {
    std::cerr << Help(app);
    return kUsageError;
  }
  if (words[0] == "help") {
    words = words.size() > 1 ? std::vector<std::string>{words[1], "--help"}
                             : std::vector<std::string>{"--help"};
  }
  if (words[0] == "version") words[0] = "--version";
  const CLI::App* verb = app.get_subcommand_no_throw(words[0]);
  if (const std::string unknown = UnknownWord(app, words); !unknown.empty()) {
    return SayUsage(unknown, verb);
  }
  try {
    if (words[0] == "serve") {
      std::vector<std::string> flags;
      for (const CLI::Option* option : serve.get_options()) {
        flags.push_back(option->get_lnames().at(0));
      }
      const absl::StatusOr<std::vector<std::string>> given = FlagsFromEnvironment(flags, words);
      if (!given.ok()) throw CLI::ValidationError(std::string(given.status().message()));
      words.insert(words.begin() + 1, given->begin(), given->end());
    }
    std::ranges::reverse(words);
    app.parse(words);
    if ((command.verb == Verb::kHealth || list) && command.server.empty()) {
      command.server = command.serve.listen;
    }
    if (!fit) SettleOutput(*app.get_subcommands()[0], command);
    const CLI::Option* seed = app.get_subcommands()[0]->get_option_no_throw("--seed");
    if (seed != nullptr && seed->count() > 0 && command.sample == 0 &&
        command.explain.background_sample == 0) {
      throw CLI::RequiresError("--seed", "--sample or --background-sample");
    }
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : SayUsage(error.what(), verb);
  }
  return command;
}

}  // namespace understory::cli
