#include "client/cli/command.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "client/cli/environment.h"
#include "client/cli/flags.h"

namespace understory::cli {
namespace {

constexpr int kUsageError = 2;

CLI::Option* AddServer(CLI::App& app, Command& command) {
  Heading(app, "Where to compute");
  CLI::Option* server = AddText(app, "--server", command.server, "HOST:PORT", "Ask this server");
  ConnectOptions& connection = command.connection;
  for (CLI::Option* option :
       {app.add_flag("--tls", connection.tls, "Use TLS, trusting the system's authorities"),
        app.add_option("--tls-ca", connection.ca, "Use TLS, trusting this authority")
            ->type_name("FILE"),
        app.add_option("--tls-cert", connection.certificate, "A client certificate")
            ->type_name("FILE"),
        app.add_option("--tls-key", connection.key, "Its key")->type_name("FILE"),
        AddText(app, "--token-file", command.token_file, "FILE",
                "A bearer token; or set UNDERSTORY_TOKEN")}) {
    if (app.get_name() != "health") option->needs(server);
  }
  if (app.get_name() == "load" || app.get_name() == "health") return server;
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
                 "Their encoding if it is not UTF-8, such as Windows-1252");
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
  app.add_option("--seed", command.seed, "Which sample; 0 by default");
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

void AddExplaining(CLI::App& app, Command& command) {
  ExplainFlags& flags = command.explain;
  app.add_option("--top", flags.top, "How many columns a table shows, or how many reasons to give")
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX).description(""));
  Heading(app, "What to explain");
  AddChoice(app, "--method", {{"path", 1}, {"interventional", 2}}, flags.method,
            "What an unknown column does; interventional if there is a background");
  CLI::Option* background =
      AddText(app, "--background", flags.background, "ROWS|NAME", "The rows to compare with");
  AddNumber(app, "--background-sample", flags.background_sample, 1, UINT32_MAX,
            "Use only this many of them, picked by --seed")
      ->needs(background);
  AddText(app, "--background-weight", flags.background_weight, "COLUMN",
          "How much each of them counts")
      ->needs(background);
  AddChoice(app, "--unit",
            {{"margin", 1}, {"prediction", 2}, {"log_loss", 3}, {"points", 4}, {"factor", 5}},
            flags.unit, "What contributions add up to");
  AddText(app, "--label", command.label, "COLUMN", "Each row's true value");
  AddText(app, "--grouping", flags.grouping, "NAME", "columns, features, or one of the bundle's");
  app.add_flag("--sparse", flags.sparse, "Leave out the columns that no tree uses");
  CLI::Option* pairs = AddChoice(app, "--interactions", {{"shapley", 1}, {"taylor", 2}},
                                 flags.interactions, "Add pairs of columns");
  AddNumber(app, "--top-pairs", flags.top_pairs, 1, UINT32_MAX, "Only this many, the strongest")
      ->needs(pairs);
  AddList(app, "--pair-outputs", flags.pair_outputs, "Only for these outputs, counted from 0")
      ->needs(pairs);
}

void AddReasons(CLI::App& app, ExplainFlags& flags) {
  Heading(app, "Reason codes");
  CLI::Option* reasons = app.add_flag("--reasons", flags.reasons,
                                      "Give the strongest few reasons for each row's outcome")
                             ->excludes("--interactions");
  AddText(app, "--outcome", flags.outcome, "CLASS", "This class, in place of the predicted one")
      ->needs(reasons);
  AddChoice(app, "--direction", {{"toward", 1}, {"away", 2}}, flags.direction,
            "Reasons for the outcome, the default, or against it")
      ->needs(reasons);
  AddList(app, "--exclude", flags.exclude, "Columns that must not be reasons")->needs(reasons);
  app.add_option("--min-size", flags.min_size, "The least contribution that is one")
      ->type_name("N")
      ->needs(reasons);
}

void AddByColumn(CLI::App& app, const std::string& flag, std::vector<std::string>& settings,
                 const std::string& form, const std::string& help) {
  app.add_option(flag, settings, help)->type_name("COLUMN=" + form)->allow_extra_args(false);
}

void AddVary(CLI::App& app, VaryFlags& flags, const std::string& help) {
  Heading(app, "What may vary");
  AddList(app, "--vary", flags.columns, help);
  AddByColumn(app, "--min", flags.mins, "VALUE", "A column's least value");
  AddByColumn(app, "--max", flags.maxes, "VALUE", "Its greatest");
  AddByColumn(app, "--categories", flags.categories, "A,B,...", "The only ones that it may become");
}

void AddRecourse(CLI::App& app, Command& command) {
  RecourseFlags& goal = command.recourse;
  Heading(app, "The goal");
  AddText(app, "--to", goal.to, "CLASS", "The decision to reach");
  app.add_option("--min-score", goal.min_score, "The least score")->type_name("N");
  app.add_option("--max-score", goal.max_score, "The greatest")->type_name("N");
  app.add_option("--min-prediction", goal.min_prediction, "The least prediction")->type_name("N");
  app.add_option("--max-prediction", goal.max_prediction, "The greatest")->type_name("N");
  app.add_option("--output", goal.output, "Which of several predictions, from 0")->type_name("N");
  VaryFlags& flags = command.vary;
  AddVary(app, flags, "The columns that may change; by default, those of the owner's policy");
  AddList(app, "--up", flags.up, "Those that may only rise");
  AddList(app, "--down", flags.down, "Those that may only fall");
  AddByColumn(app, "--step", flags.steps, "N", "New values are multiples of this");
  AddByColumn(app, "--cost", flags.costs, "N", "Of another category, or of moving by the spread");
  AddByColumn(app, "--spread", flags.spreads, "N", "By default, the column's spread in training");
  Heading(app, "The search");
  app.add_option("--alternatives", goal.alternatives, "Other ways to look for; 2 by default")
      ->type_name("N");
  app.add_option("--seconds", goal.seconds, "The longest for one row; 1 by default")
      ->type_name("N");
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
  app.add_option("--check", command.health.check, "What to ask about")
      ->check(CLI::IsMember({"readiness", "liveness"}))
      ->capture_default_str();
  AddNumber(app, "--timeout", command.health.timeout, 0.001, kDay, "Seconds to wait for an answer");
  AddServer(app, command)->description("Ask this server; " + command.serve.listen + " by default");
}

}  // namespace

std::variant<Command, int> ParseCommand(int argc, char** argv, const std::string& version) {
  Command command;
  CLI::App app("Predictions and exact SHAP explanations from tree ensembles.", "understory");
  app.set_version_flag("--version", version, "Print the version, commit and back ends");
  app.require_subcommand(1);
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
  AddHealth(add(Verb::kHealth, "health", "Exit with 0 if a server is healthy, and 1 if not"),
            command);

  std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  try {
    if (!words.empty() && words[0] == "serve") {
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
    if (command.verb == Verb::kHealth && command.server.empty()) {
      command.server = command.serve.listen;
    }
    if (!fit) SettleOutput(*app.get_subcommands()[0], command);
    const CLI::Option* seed = app.get_subcommands()[0]->get_option_no_throw("--seed");
    if (seed != nullptr && seed->count() > 0 && command.sample == 0 &&
        command.explain.background_sample == 0) {
      throw CLI::RequiresError("--seed", "--sample or --background-sample");
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  return command;
}

}  // namespace understory::cli
