#include "models/forest/forest.h"

#include <cmath>
#include <functional>
#include <vector>

#include "models/base/testing.h"

namespace understory {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;

// Each split has a leaf on its left.
ForestSpec Chain(int depth) {
  Tree tree{.values = {-4}};
  for (int i = 0; i < depth; ++i) {
    tree.nodes.push_back({.left = 2 * i + 1, .right = 2 * i + 2});
    tree.nodes.emplace_back();
  }
  tree.nodes.emplace_back();
  return {.features = 1, .intercepts = {1}, .trees = {tree}};
}

absl::StatusOr<Forest> Edited(const std::function<void(Tree&)>& edit) {
  ForestSpec spec = Chain(2);
  edit(spec.trees[0]);
  return Forest::Create(spec);
}

std::vector<double> Linked(Link link, const std::vector<double>& margins) {
  std::vector<double> predictions(margins.size());
  ApplyLink(link, margins.size(), margins.data(), predictions.data());
  return predictions;
}

TEST(Forest, MeasuresItself) {
  ForestSpec spec = Chain(3);
  spec.trees.push_back(spec.trees[0]);
  spec.trees[1].weight = 0.5;
  spec.average = true;
  const Forest forest = Must(Forest::Create(spec));
  EXPECT_EQ(forest.splits(), 6);
  EXPECT_EQ(forest.depth(), 3);
  EXPECT_EQ(forest.Weight(forest.trees()[1], 0), 0.25);
  EXPECT_EQ(forest.scale(), 1 + (4 + 2) / 2.0);
}

TEST(Forest, AllowsTheDepthLimitAndNoMore) {
  EXPECT_EQ(Must(Forest::Create(Chain(256))).depth(), 256);
  EXPECT_REFUSED(Forest::Create(Chain(257)), "deeper than the limit of 256");
}

TEST(Forest, NamesTheNodeThatIsWrong) {
  EXPECT_REFUSED(Edited([](Tree& t) { t.nodes[2].right = 0; }), "tree 0: node 0 is reached twice");
  EXPECT_REFUSED(Edited([](Tree& t) { t.nodes[2].left = 9; }),
                 "node 2: left child 9 is out of range");
  EXPECT_REFUSED(Edited([](Tree& t) { t.nodes[0].feature = 1; }), "feature 1 is out of range");
  EXPECT_REFUSED(Edited([](Tree& t) { t.nodes[3].cover = NAN; }), "node 3: its cover is nan");
  EXPECT_REFUSED(Edited([](Tree& t) { t.nodes[0].threshold = NAN; }), "its threshold is NaN");
  EXPECT_REFUSED(Edited([](Tree& t) { t.values[0] = INFINITY; }), "its weighted value is inf");
  EXPECT_REFUSED(Edited([](Tree& t) { t.first_output = 1; }), "output 1 is out of range");
}

TEST(Forest, IgnoresPrunedNodes) {
  EXPECT_EQ(Must(Edited([](Tree& t) { t.nodes.push_back({.left = 99, .cover = NAN}); })).splits(),
            2);
}

TEST(Link, StaysFiniteOnLargeMargins) {
  EXPECT_THAT(Linked({Link::Kind::kSoftmax}, {1000, 1000}), ElementsAre(0.5, 0.5));
  EXPECT_THAT(Linked({Link::Kind::kSigmoid}, {-1000, 1000}), ElementsAre(0, 1));
  EXPECT_THAT(Linked({Link::Kind::kSoftplus}, {1000}), ElementsAre(1000));
}

TEST(Link, ScalesAndOrders) {
  EXPECT_THAT(Linked({Link::Kind::kExp, std::log(2)}, {3}), ElementsAre(DoubleEq(8)));
  EXPECT_THAT(Linked({Link::Kind::kSorted}, {2, 3, 1}), ElementsAre(1, 2, 3));
  EXPECT_THAT(Linked({Link::Kind::kSignedSquare}, {-3}), ElementsAre(-9));
}

}  // namespace
}  // namespace understory
