// Every device's arithmetic for fitting, against plain containers.

#include <map>

#include "kernels/testing/engine_suite.h"
#include "kernels/testing/random_models.h"
#include "models/batch/builder.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

TEST_P(EngineSuite, CountsKeysInRisingOrder) {
  const auto counter = Must(device().open_counter());
  Random random(1);
  for (const int size : {1, 2, 100, 999, 5000}) {
    std::vector<int64_t> keys;
    std::map<int64_t, int64_t> expected;
    for (int i = 0; i < size; ++i) {
      ++expected[keys.emplace_back(size % 2 == 0 && random.OneIn(9) ? INT64_MIN + random.Below(2)
                                                                    : random.Below(700) - 350)];
    }
    std::vector<std::pair<const int64_t, int64_t>> actual;
    for (const auto [key, count] : Must(counter->CountKeys(keys))) actual.emplace_back(key, count);
    EXPECT_THAT(actual, ::testing::ElementsAreArray(expected));
  }
}

TEST_P(EngineSuite, CountsTheTextsOfChosenRowsWithOrWithoutADictionary) {
  const std::vector<std::string> words = {
      "b", "", "ab", "a", "é", std::string(31, 'x'), "b", std::string(32, 'x'), {"a\0", 2}};
  Random random(2);
  std::vector<int32_t> indices;
  std::vector<std::string> cells;
  std::vector<uint32_t> rows;
  std::map<std::string, std::pair<uint32_t, int64_t>> expected;  // The first row, and the count.
  for (uint32_t row = 0; row < 3000; ++row) {
    indices.push_back(random.Below(10) - 1);
    cells.push_back(indices.back() < 0 ? "" : words[indices.back()]);
    if (row < 5 || random.OneIn(3)) continue;
    rows.push_back(row);
    ++expected.try_emplace(cells.back(), row, 0).first->second.second;
  }
  v1::Batch batch;
  AddTextColumn(batch, "dictionary", words).set_indices(AsBytes(indices));
  AddTextColumn(batch, "plain", cells);
  for (const v1::Column& column : batch.columns()) {
    decltype(expected) actual;
    for (const auto [row, count] :
         Must(Must(device().open_counter())->CountTexts(Must(ViewColumn(column, 3000, 0)), rows))) {
      auto& [first, total] = actual.try_emplace(cells[row], row, 0).first->second;
      first = std::min(first, row);
      total += count;
    }
    EXPECT_EQ(actual, expected) << column.name();
  }
}

TEST_P(EngineSuite, SumsBlocksToTheSameBitsAsTheHost) {
  Random random(3);
  std::vector<ValueCount> values(3 * BlockSummer::kBlock + 1);
  for (ValueCount& each : values) each = {1e9 + random.Signed(), 1 + random.Below(5)};
  const std::vector<Sums> sums = Must(Must(device().open_counter())->SumBlocks(values, 1e9));
  ASSERT_EQ(sums.size(), 4u);
  for (int block = 0; block < 4; ++block) {
    const Sums expected = BlockSummer{values.data(), std::ssize(values), 1e9}(block);
    EXPECT_EQ(sums[block].first.value(), expected.first.value());
    EXPECT_EQ(sums[block].second.sum, expected.second.sum);
    EXPECT_EQ(sums[block].second.lost, expected.second.lost);
  }
  EXPECT_EQ(sums[3].first.value(), (values.back().value - 1e9) * values.back().count);
}

}  // namespace
}  // namespace understory
