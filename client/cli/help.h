// What the command line says about itself: help with examples, and what a misspelt word may mean.
#pragma once

#include <string>
#include <vector>

#include "CLI/CLI.hpp"

namespace understory::cli {

// `app` is the program, or one of its commands.
std::string Help(const CLI::App& app);
std::string UsageLine(const CLI::App& command);

// Describes the first of the words that looks like a command or a flag and is none. Empty if there
// is no such word.
std::string UnknownWord(const CLI::App& program, const std::vector<std::string>& words);

}  // namespace understory::cli
