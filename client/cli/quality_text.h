// Writes how models do on some rows, for `summarize` and `compare`.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "client/cli/terminal_text.h"
#include "understory/v1/models.pb.h"

namespace understory::cli {

// Each with its name, such as "auc" or "share of approved".
using Figures = std::vector<std::pair<std::string, double>>;

Figures QualityFigures(const v1::Quality& quality, const v1::Model& model);

std::string GroupName(const std::string& group);

// A line for each figure and a column for each heading, in as many blocks as the width needs.
void DrawFigures(const std::vector<std::pair<std::string, Figures>>& columns,
                 const Terminal& terminal, std::string& out);

}  // namespace understory::cli
