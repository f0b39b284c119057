// A tree is *symmetric* if it is full and all the splits of a level make the same test, as
// CatBoost's are. Its first splits in preorder then hold those tests, one for each level, and their
// outcomes are the bits of the leaf's index, with the root's the highest.
//
// So a row's leaf fixes its way at every split, and with that its contributions. The plan stores
// them for each leaf as its *answer*, one number for each level, which belongs to that level's
// player. Explaining a row then takes one look-up for each tree.
#pragma once

#include "kernels/plan/plan.h"

namespace understory {

inline constexpr int kMostAnsweredLevels = 8;
// Lets a kernel load the last answer four floats at a time.
inline constexpr int kAnswerPadding = 3;

// Returns the tree's depth if it is symmetric, at most 16 deep and not linear, or else 0.
int SymmetricLevels(const Tree& tree);

// Whether it is a symmetric tree whose answers cost no more time or memory than loading it does.
bool GetsAnswers(const Tree& tree);

// How many floats these trees' answers take.
size_t CountAnswers(std::span<const Tree* const> trees);

// Appends a tree's answers to the plan's. GetsAnswers must be true of it, and its splits and values
// must be in the plan already.
void AddAnswers(FlatTree& tree, Plan& plan);

}  // namespace understory
