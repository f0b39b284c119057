#include "client/cli/help.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/terminal_text.h"
#include "models/base/suggest.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

// By command, with the program's own first. tests/test_help.py runs them.
constexpr std::pair<std::string_view, std::string_view> kExamples[] = {
    {"understory", "explain model.json rows.csv"},
    {"understory", "serve --models models"},
    {"understory", "help explain"},
    {"serve", "serve --models models --http 127.0.0.1:8080"},
    {"serve", "serve --models model.json --decisions log"},
    {"predict", "predict model.json rows.csv"},
    {"predict", "predict credit rows.csv --server localhost:50051 --keep id --out scored.parquet"},
    {"explain", "explain model.json rows.csv --top 5"},
    {"explain", "explain models/credit/1 rows.csv --reasons --keep id --out reasons.csv"},
    {"explain", "explain model.json rows.csv --background train.csv --unit prediction"},
    {"summarize", "summarize models/credit/1 rows.csv --label outcome --by region"},
    {"compare", "compare models/credit/1 models/credit/2 rows.csv --label outcome"},
    {"compare", "compare credit:1 credit:2 rows.csv --server localhost:50051 --format csv"},
    {"replay", "replay log --models models"},
    {"what-if", "what-if models/credit/1 rows.csv --vary amount,term"},
    {"recourse", "recourse models/credit/1 rows.csv --to repaid --vary amount,term --down amount"},
    {"fit", "fit train.csv --label outcome --out fitted.json"},
    {"transform", "transform fitted.json train.csv --targets --format csv"},
    {"describe", "describe model.json"},
    {"describe", "describe credit --server localhost:50051"},
    {"load", "load credit rows.csv --server localhost:50051 --concurrency 8 --seconds 1"},
    {"list", "list --server localhost:50051"},
    {"health", "health --server localhost:50051"}};

constexpr int kHelpColumn = 30;

// Such as "--top N" or "--header, --no-header".
std::string Spelling(const CLI::Option& option) {
  if (option.get_positional()) {
    return option.get_name() + (option.get_items_expected_max() > 1 ? "..." : "");
  }
  const std::string names = "--" + absl::StrJoin(option.get_lnames(), ", --");
  return option.get_items_expected_max() == 0 ? names : names + " " + option.get_type_name();
}

std::string Entry(const CLI::Option& option, const Terminal& terminal) {
  std::string text = option.get_description();
  if (!option.get_default_str().empty()) {
    absl::StrAppend(&text, " (", option.get_default_str(), " by default)");
  }
  return terminal.Hang("  " + Spelling(option), text, kHelpColumn);
}

}  // namespace

std::string UsageLine(const CLI::App& command) {
  std::string line = "Usage: understory " + command.get_name();
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_required()) absl::StrAppend(&line, " ", Spelling(*option));
  }
  return line + " [FLAGS]\n";
}

std::string Help(const CLI::App& app) {
  const Terminal terminal = Terminal::OfStandardOutput();
  const bool is_program = app.get_parent() == nullptr;
  const auto heading = [&](const std::string& words) {
    return "\n" + terminal.Paint("1", words + ":\n");
  };
  std::string out = absl::StrCat(terminal.Wrap(app.get_description(), 0), "\n",
                                 is_program ? "Usage: understory COMMAND ...\n" : UsageLine(app),
                                 heading("Examples"));
  for (const auto& [name, example] : kExamples) {
    if (name == app.get_name()) absl::StrAppend(&out, "  understory ", example, "\n");
  }
  if (is_program) {
    out += heading("Commands");
    for (const CLI::App* command : app.get_subcommands(nullptr)) {
      out += terminal.Hang("  " + command->get_name(), command->get_description(), 14);
    }
    return out +
           terminal.Hang("  help", "Print a command's examples and flags; or use --help", 14) +
           terminal.Hang("  version", "Print the version and back ends; or use --version", 14);
  }
  for (const std::string& group : app.get_groups()) {
    out += heading(group == "OPTIONS" ? "Arguments" : group);
    for (const CLI::Option* option : app.get_options()) {
      if (option->get_group() == group && option != app.get_help_ptr()) {
        out += Entry(*option, terminal);
      }
    }
  }
  return app.get_footer().empty() ? out : out + "\n" + terminal.Wrap(app.get_footer(), 0);
}

std::string UnknownWord(const CLI::App& program, const std::vector<std::string>& words) {
  const CLI::App* command = program.get_subcommand_no_throw(words[0]);
  if (command == nullptr) {
    if (program.get_option_no_throw(words[0]) != nullptr) return "";
    std::vector<std::string_view> names = {"help", "version"};
    for (const CLI::App* each : program.get_subcommands(nullptr)) {
      names.emplace_back(each->get_name());
    }
    return absl::StrCat("there is no command ", Quote(words[0]), "; ", Suggest(words[0], names));
  }
  std::vector<std::string> flags;
  for (const CLI::Option* option : command->get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  for (size_t i = 1; i < words.size() && words[i] != "--"; ++i) {
    if (!words[i].starts_with("--")) continue;
    const std::string flag = words[i].substr(0, words[i].find('='));
    const CLI::Option* option = command->get_option_no_throw(flag);
    if (option == nullptr) {
      return absl::StrCat(words[0], " has no flag ", Quote(flag), "; ",
                          Suggest(flag, {flags.begin(), flags.end()}, "its help lists them"));
    }
    // A flag's value can look like a flag.
    if (flag == words[i] && option->get_items_expected_max() > 0) ++i;
  }
  return "";
}

}  // namespace understory::cli
