// The kinds of flag that the subcommands share, and those groups of flags that have their own
// files.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "models/base/suggest.h"
#include "models/base/text.h"

namespace understory::cli {

inline constexpr double kDay = 86'400;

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
      ->type_name(absl::StrJoin(names, names[0].size() == 1 ? " " : "|"))
      ->check([choices, names](const std::string& name) {
        return choices.contains(name) ? ""
                                      : absl::StrCat(Quote(name), " is not a choice; ",
                                                     Suggest(name, {names.begin(), names.end()}));
      });
}

// Help shows its default, unless that is outside the range and so means that it is unset.
template <typename Number>
CLI::Option* AddNumber(CLI::App& app, const std::string& flag, Number& value, double least,
                       double most, const std::string& help) {
  const auto check = [=](const std::string& text) -> std::string {
    double number = NAN;
    if (CLI::detail::lexical_cast(text, number) && number >= least && number <= most) return "";
    std::ostringstream range;
    range << std::setprecision(12) << "it must be a number from " << least << " to " << most;
    return range.str();
  };
  CLI::Option* option = app.add_option(flag, value, help)->type_name("N")->check(check);
  return value >= least ? option->capture_default_str() : option;
}

template <typename Item>
CLI::Option* AddList(CLI::App& app, const std::string& flag, std::vector<Item>& items,
                     const std::string& help) {
  return app.add_option(flag, items, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B,...");
}

// Refuses an empty value, so that an unset shell variable cannot switch a safeguard off.
inline CLI::Option* AddText(CLI::App& app, const std::string& flag, std::string& text,
                            const char* kind, const std::string& help) {
  return app.add_option(flag, text, help)->type_name(kind)->check([](const std::string& value) {
    return value.empty() ? "it must not be empty" : "";
  });
}

// Options that are added from now on are listed under this heading.
inline void Heading(CLI::App& app, const std::string& heading) {
  app.option_defaults()->group(heading);
}

std::vector<CLI::Option*> AddDevice(CLI::App& app, Command& command);
void AddServe(CLI::App& app, Command& command);
void AddExplaining(CLI::App& app, Command& command);
void AddReasons(CLI::App& app, ExplainFlags& flags);
// A flag that is given once for each column, as COLUMN=`form`.
void AddByColumn(CLI::App& app, const std::string& flag, std::vector<std::string>& settings,
                 const std::string& form, const std::string& help);
void AddVary(CLI::App& app, VaryFlags& flags, const std::string& help);
void AddRecourse(CLI::App& app, Command& command);

}  // namespace understory::cli
