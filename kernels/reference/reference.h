// The slow float64 oracle. It works from the forest itself, with no plan, bins or quadrature.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/engine.h"
#include "models/model.h"

namespace understory::reference {

// Whether a row with this value of the split's feature goes left.
bool GoesLeft(const Forest& forest, const Tree& tree, const Node& split, double value);

std::vector<double> Margins(const Forest& forest, std::span<const double> features);  // [output]

// [output]: the expected margins when the players for which `known` is set are known. At a split on
// any other, the children are weighted by cover.
std::vector<double> ExpectedMargins(const Model& model, std::span<const double> features,
                                    const std::vector<bool>& known);

// [output][player]: the Shapley values of ExpectedMargins, in time polynomial in the depth.
std::vector<double> Shapley(const Model& model, std::span<const double> features);

std::unique_ptr<Engine> MakeEngine(const Model& model);  // Keeps a reference to `model`.

}  // namespace understory::reference
