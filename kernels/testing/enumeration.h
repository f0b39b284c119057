// Contributions and pairs from their definitions, by enumerating every subset of the players.
#pragma once

#include <span>
#include <vector>

#include "kernels/plan/unit.h"
#include "models/model.h"

namespace understory {

// One output's worth for each subset, where player i is known if bit i is set.
using Game = std::vector<double>;

Game PathGame(const Model& model, std::span<const double> row, int output);

// `background` is [row][feature]. The game against each of its rows is scaled so that it adds up in
// the unit, as shap defines it.
Game InterventionalGame(const Model& model, std::span<const double> row, int output,
                        std::span<const double> background, std::span<const double> weights,
                        Unit unit = Unit::kMargin, double target = 0);

std::vector<double> ShapleyOf(const Game& game);             // [player]
std::vector<double> PairsOf(const Game& game, bool taylor);  // [player][player], zero diagonal.

}  // namespace understory
