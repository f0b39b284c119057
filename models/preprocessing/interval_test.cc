#include "models/preprocessing/interval.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace understory {
namespace {

// Zeros, infinities, the ends of domains, and times in a few different months and years.
const std::vector<double> kValues = {-HUGE_VAL, -1e300,  -1e39,   -7.5,   -3,     -2,    -1,
                                     -0.5,      -1e-300, -0.0,    0,      1e-300, 0.3,   1,
                                     1.5,       2,       3,       7,      700,    1e5,   3e6,
                                     1.7e9,     1.701e9, 1.705e9, 1.74e9, 1e39,   1e300, HUGE_VAL};

struct Drawn {
  Interval interval;
  std::vector<double> members;
};

Drawn Draw(std::mt19937& random, bool is_time) {
  const size_t least = is_time ? 3 : 0, count = kValues.size() - 2 * least;
  const size_t first = least + random() % count;
  const size_t last =
      std::min(first + random() % (random() % 2 == 0 ? 3 : count), least + count - 1);
  Drawn drawn;
  if (random() % 4 == 0) drawn.members.push_back(kMissing);
  if (drawn.members.empty() || random() % 4 != 0) {
    drawn.members.insert(drawn.members.end(), &kValues[first], &kValues[last] + 1);
  }
  for (const double member : drawn.members) drawn.interval.Include(member);
  return drawn;
}

TEST(Enclose, HoldsAllThatEachOperationGivesAndIsExactOnSingleValues) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  for (int round = 0; round < 100'000; ++round) {
    const auto op =
        static_cast<Op>(static_cast<int>(Op::kCopy) +
                        round % (static_cast<int>(Op::kLookUp) - static_cast<int>(Op::kCopy)));
    const bool takes_constant = op == Op::kMarkMissing || op == Op::kMarkMissingIn32;
    const bool is_binary = op >= Op::kFill && op < Op::kHashInteger && !takes_constant;
    const Step step{.op = op,
                    .float32 = random() % 3 == 0,
                    .has_other = is_binary && random() % 2 == 0,
                    .reversed = is_binary && op != Op::kIsMissing && random() % 3 == 0,
                    .other = 1,
                    .constant = kValues[3 + random() % 16]};
    const Drawn x = Draw(random, op >= Op::kYear), y = Draw(random, false);
    const Interval inputs[] = {x.interval, y.interval};
    const Interval result = Enclose(step, nullptr, {}, inputs);
    for (const double first : x.members) {
      for (const double second : y.members) {
        const double registers[] = {first, second};
        const double value = Evaluate(step, nullptr, {}, registers, 1);
        ASSERT_TRUE(std::isnan(value) ? result.missing : result.Has(value))
            << "op " << static_cast<int>(op) << " of " << first << " and "
            << (step.has_other ? second : step.constant) << (step.reversed ? ", reversed," : "")
            << " is " << value << ", outside " << result.low << " to " << result.high << "; y is "
            << y.interval.low << " to " << y.interval.high << "; x is " << x.interval.low << " to "
            << x.interval.high;
      }
    }
    if (x.members.size() == 1 && y.members.size() == 1) {
      EXPECT_TRUE(result.is_single());
    }
  }
}

}  // namespace
}  // namespace understory
