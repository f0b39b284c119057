#include "client/cpp/row_source.h"

#include <algorithm>
#include <numeric>

#include "client/cpp/sampler.h"
#include "models/base/testing.h"

namespace understory {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::UnorderedElementsAreArray;

std::vector<double> Counting(int count) {
  std::vector<double> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// Row i holds i as its one cell, its label and its weight.
v1::Batch Numbered(int count) {
  v1::Batch batch = DenseRows(Counting(count), 1);
  SetNumbers(*batch.mutable_labels()->mutable_numbers(), Counting(count));
  SetNumbers(*batch.mutable_weights(), Counting(count));
  return batch;
}

std::vector<double> ReadAll(RowSource& source, int64_t most) {
  std::vector<double> rows;
  for (v1::Batch batch; source.Next(most, batch);) {
    const std::string& cells = batch.blocks(0).dense().values();
    EXPECT_LE(batch.rows(), most);
    EXPECT_EQ(batch.labels().numbers().values(), cells);
    EXPECT_EQ(batch.weights().values(), cells);
    std::ranges::copy(View<double>(cells), std::back_inserter(rows));
  }
  return rows;
}

TEST(RowSource, ReadsInOrder) {
  RowSource source = Must(RowSource::Create(Numbered(10)));
  EXPECT_EQ(ReadAll(source, 3), Counting(10));
}

TEST(RowSource, AShuffleHasEachRowOnceAndDependsOnlyOnItsSeed) {
  RowSource source = Must(RowSource::Create(Numbered(50), RowOrder::Shuffled(1)));
  const std::vector<double> rows = ReadAll(source, 7);
  EXPECT_THAT(rows, UnorderedElementsAreArray(Counting(50)));
  source.Reset();
  EXPECT_EQ(ReadAll(source, 50), rows);
  source = Must(RowSource::Create(Numbered(50), RowOrder::Shuffled(2)));
  EXPECT_NE(ReadAll(source, 7), rows);
}

TEST(RowSource, DrawsAreEvenAndRepeatAfterAReset) {
  RowSource source = Must(RowSource::Create(Numbered(4), RowOrder::Drawn(4000, 1)));
  const std::vector<double> rows = ReadAll(source, 999);
  ASSERT_EQ(rows.size(), 4000u);
  for (const double row : Counting(4)) EXPECT_NEAR(std::ranges::count(rows, row), 1000, 100);
  source.Reset();
  EXPECT_EQ(ReadAll(source, 64), rows);
  EXPECT_REFUSED(RowSource::Create(Numbered(0), RowOrder::Drawn(1, 1)),
                 "cannot draw 1 rows from 0");
}

TEST(RowSource, CutsSparseRowsOfEitherWidth) {
  using Wide = std::vector<int64_t>;
  RowSource source = Must(RowSource::Create(
      SparseRows(Wide{0, 1, 1, 3}, std::vector{4, 0, 8}, std::vector{1.f, 2.f, 3.f}, 9)));
  v1::Batch batch;
  ASSERT_TRUE(source.Next(1, batch) && source.Next(2, batch));
  const v1::Sparse& sparse = batch.blocks(0).sparse();
  EXPECT_THAT(View<uint32_t>(sparse.offsets()), ElementsAre(0, 0, 2));
  EXPECT_THAT(View<uint32_t>(sparse.indices()), ElementsAre(0, 8));
  EXPECT_THAT(View<float>(sparse.values().values()), ElementsAre(2, 3));
  EXPECT_REFUSED(
      RowSource::Create(SparseRows(Wide{0, 1}, Wide{int64_t{1} << 32}, std::vector{1.0}, 9)),
      "is outside");
}

TEST(RowSource, RefusesASizeThatWouldOverflow) {
  v1::Batch rows = DenseRows(std::vector<double>(), 1 << 30);
  rows.set_rows(1u << 31);
  EXPECT_REFUSED(RowSource::Create(rows), "values holds 0 bytes");
}

TEST(RowSource, KeepsTextAndGaps) {
  v1::Batch rows;
  AddTextColumn(rows, "text", {"a", "bc"}).set_indices(AsBytes(std::vector<int32_t>{0, 1, -1}));
  AddColumn(rows, "number", std::vector<uint8_t>{1, 2, 3}).set_sentinel("\x02");
  RowSource source = Must(RowSource::Create(rows));
  v1::Batch batch;
  ASSERT_TRUE(source.Next(1, batch) && source.Next(2, batch));
  EXPECT_EQ(batch.columns(0).text().values(), "bc");
  EXPECT_THAT(View<uint32_t>(batch.columns(0).text().offsets()), ElementsAre(0, 2, 2));
  EXPECT_THAT(View<int32_t>(batch.columns(0).text().indices()), ElementsAre(0, -1));
  EXPECT_EQ(batch.columns(1).numbers().validity(), "\x02");
}

TEST(Sampler, KeepsTheRowsThatAShuffleStartsWith) {
  RowSource shuffled = Must(RowSource::Create(Numbered(500), RowOrder::Shuffled(3)));
  const std::vector<double> order = ReadAll(shuffled, 500);
  for (const auto& [size, batch_rows] : {std::pair(20, 7), {20, 500}, {499, 64}, {900, 64}}) {
    std::vector<double> expected(order.begin(), order.begin() + std::min(size, 500));
    std::ranges::sort(expected);
    Sampler sampler(size, 3);
    RowSource source = Must(RowSource::Create(Numbered(500)));
    for (v1::Batch batch; source.Next(batch_rows, batch);) Must(sampler.Add(batch));
    std::vector<double> rows;
    std::vector<double> ids;
    for (const v1::Batch& batch : std::move(sampler).Take()) {
      std::ranges::copy(View<double>(batch.blocks(0).dense().values()), std::back_inserter(rows));
      std::ranges::copy(View<int64_t>(batch.ids().numbers().values()), std::back_inserter(ids));
    }
    EXPECT_THAT(rows, ElementsAreArray(expected));
    EXPECT_EQ(ids, rows);
  }
}

}  // namespace
}  // namespace understory
