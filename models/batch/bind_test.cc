#include "models/batch/bind.h"

#include <cmath>
#include <vector>

#include "google/protobuf/util/json_util.h"
#include "models/base/testing.h"
#include "models/batch/builder.h"

namespace understory {
namespace {

using ::testing::ElementsAre;
using ::testing::IsNan;

constexpr int64_t kWideId = 9007199254740993;

Column Categorical(const char* name, absl::StatusOr<Vocabulary> vocabulary) {
  return {.name = name,
          .kind = Column::Kind::kCategory,
          .vocabulary = std::make_shared<Vocabulary>(Must(std::move(vocabulary)))};
}

Schema Customers() {
  return Must(Schema::Create({{
      {.name = "age"},
      Categorical("city", Vocabulary::OfTexts({"Oslo", "Lima"})),
      Categorical("branch", Vocabulary::OfNumbers(Vocabulary::Type::kInteger,
                                                  {FromInteger(7), FromInteger(kWideId)})),
  }}));
}

Schema TwoNumbers() { return Must(Schema::Create({{{.name = "a"}, {.name = "b"}}})); }

std::vector<double> NumbersOf(const Rows& rows, uint32_t column) {
  const Place place = rows.place(column);
  std::vector<double> numbers(rows.count);
  for (int64_t row = 0; row < rows.count; ++row) {
    numbers[row] = ReadNumber(rows.sources[place.source], row, place.position).real;
  }
  return numbers;
}

Records RecordOf(std::string_view json) {
  Records records;
  Must(google::protobuf::util::JsonStringToMessage(json, records.Add()));
  return records;
}

v1::Batch SparseBatch(const std::vector<uint32_t>& offsets, const std::vector<uint32_t>& indices) {
  v1::Batch batch;
  batch.set_rows(offsets.size() - 1);
  v1::Block& block = *batch.add_blocks();
  block.set_width(2);
  block.mutable_sparse()->set_offsets(AsBytes(offsets));
  block.mutable_sparse()->set_indices(AsBytes(indices));
  return batch;
}

TEST(Bind, MatchesByNameAndIgnoresExtraColumns) {
  v1::Batch batch;
  AddColumn(batch, "b", std::vector<int16_t>{-3, 4});
  v1::Block& block = AddBlock(batch, 2, std::vector<float>{9, 1.5, 9, 2.5});
  block.add_names("extra");
  block.add_names("a");
  const Rows rows = Must(Bind(TwoNumbers(), batch));
  EXPECT_THAT(NumbersOf(rows, 0), ElementsAre(1.5, 2.5));
  EXPECT_THAT(NumbersOf(rows, 1), ElementsAre(-3, 4));
}

TEST(Bind, ReadsSentinelsAndValidityAsMissing) {
  v1::Batch batch;
  AddColumn(batch, "a", std::vector<uint8_t>{1, 2, 0}).set_sentinel("\x02");
  AddColumn(batch, "b", std::vector<double>{5, 6, 7}).set_validity("\x03");
  const Rows rows = Must(Bind(TwoNumbers(), batch));
  EXPECT_THAT(NumbersOf(rows, 0), ElementsAre(1, IsNan(), 0));
  EXPECT_THAT(NumbersOf(rows, 1), ElementsAre(5, 6, IsNan()));
}

TEST(Bind, AnAbsentCellMeansWhatTheRequestSaysOrElseTheLibrary) {
  v1::Batch batch = SparseBatch({0, 1, 2}, {0, 1});
  EXPECT_THAT(NumbersOf(Must(Bind(TwoNumbers(), batch)), 0), ElementsAre(1, IsNan()));
  batch.mutable_blocks(0)->mutable_sparse()->set_absent(v1::Sparse::ABSENT_ZERO);
  EXPECT_THAT(NumbersOf(Must(Bind(TwoNumbers(), batch)), 0), ElementsAre(1, 0));
}

TEST(Bind, ConvertsTextToTheColumnsType) {
  v1::Batch batch;
  AddTextColumn(batch, "age", {" 39", "", "true", "1e2"});
  AddTextColumn(batch, "city", {"Oslo", "", "Rome", "Lima"});
  AddTextColumn(batch, "branch", {"7.0", "9007199254740993", "9007199254740992", ""});
  const Rows rows = Must(Bind(Customers(), batch));
  EXPECT_THAT(NumbersOf(rows, 0), ElementsAre(39, IsNan(), 1, 100));
  EXPECT_THAT(NumbersOf(rows, 2), ElementsAre(0, 1, 2, -1));
}

TEST(Bind, NamesRowColumnAndValue) {
  v1::Batch batch;
  AddTextColumn(batch, "a", {"1", "4o"});
  AddColumn(batch, "b", std::vector<float>{1, 2});
  EXPECT_REFUSED(Bind(TwoNumbers(), batch, {.first_row = 15}),
                 R"(row 17, column "a": "4o" is not a number)");
}

TEST(Bind, RefusesColumnsThatDoNotMatch) {
  v1::Batch batch;
  AddColumn(batch, "a", std::vector<float>{1});
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), R"(lack 1 column that the model needs: "b")");
  AddColumn(batch, "a", std::vector<float>{1});
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), R"(column "a" appears twice)");
  batch.Clear();
  AddBlock(batch, 3, std::vector<float>{1, 2, 3});
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), "have 3 columns but the model takes 2");
  batch.set_rows(0);
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), "says it has 0 rows");
}

TEST(Bind, RefusesBuffersThatDoNotFit) {
  v1::Batch batch;
  AddBlock(batch, 2, std::vector<float>{1, 2, 3});
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), "block 1: values holds 12 bytes");
  batch.mutable_blocks(0)->set_width(0xffffffff);
  batch.set_rows(1 << 24);
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), "values holds 12 bytes");
  EXPECT_REFUSED(Bind(TwoNumbers(), SparseBatch({0, 2, 1}, {0})), "offsets[2] falls from 2 to 1");
  EXPECT_REFUSED(Bind(TwoNumbers(), SparseBatch({0, 2}, {0})), "the last offset is 2");
  EXPECT_REFUSED(Bind(TwoNumbers(), SparseBatch({0, 1}, {2})), "row 1: index 2 is outside");
  EXPECT_REFUSED(Bind(TwoNumbers(), SparseBatch({0, 2}, {1, 1})), "index 1 follows 1");
}

TEST(Bind, RefusesBrokenText) {
  v1::Batch batch;
  v1::Text& text = AddTextColumn(batch, "a", {"\xc3", "\xa3"});
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), "is not valid UTF-8");
  text.set_values("ab");
  text.set_indices(AsBytes(std::vector<int32_t>{0, 2}));
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), "row 2: index 2 is outside the dictionary");
}

TEST(Bind, KeepsGoingPastUnreadableCellsUpToALimit) {
  v1::Batch batch;
  AddTextColumn(batch, "a", {"4o", "1"});
  AddColumn(batch, "b", std::vector<float>{1, 2});
  const Rows rows = Must(Bind(TwoNumbers(), batch, {.keep_going = true}));
  EXPECT_THAT(NumbersOf(rows, 0), ElementsAre(IsNan(), 1));
  EXPECT_THAT(rows.unreadable.at({0, 0}), ::testing::StartsWith(R"("4o" is not a number)"));

  batch.Clear();
  for (const char* name : {"a", "b"}) {
    AddTextColumn(batch, name, std::vector<std::string>(40000, "x"));
  }
  EXPECT_REFUSED(Bind(TwoNumbers(), batch, {.keep_going = true}),
                 "more than 65536 unreadable cells");
}

TEST(Bind, ASmallDictionaryCannotAskForEndlessParsing) {
  v1::Batch batch;
  AddTextColumn(batch, "a", {std::string(65536, ' ')})
      .set_indices(AsBytes(std::vector<int32_t>(10000)));
  AddColumn(batch, "b", std::vector<float>(10000));
  EXPECT_REFUSED(Bind(TwoNumbers(), batch), "more than 512 MiB of cells need converting");
}

TEST(Bind, ChecksWhatComesWithTheRows) {
  const auto bind = [](const std::function<void(v1::Batch&)>& edit) {
    v1::Batch batch;
    AddBlock(batch, 2, std::vector<float>(8));
    batch.set_sequence_starts(AsBytes(std::vector<uint32_t>{0, 2}));
    edit(batch);
    return Bind(TwoNumbers(), batch, {.outputs = 3}).status();
  };
  const auto subsequences = [&](const std::vector<uint32_t>& starts) {
    return bind([&](v1::Batch& batch) { batch.set_subsequence_starts(AsBytes(starts)); });
  };
  const auto labels = [&](int count) {
    return bind([&](v1::Batch& batch) {
      SetNumbers(*batch.mutable_labels()->mutable_numbers(), std::vector<float>(count));
    });
  };
  EXPECT_EQ(subsequences({0, 1, 2}), absl::OkStatus());
  EXPECT_REFUSED(subsequences({0, 1, 3}), "lacks 2, where a sequence starts");
  EXPECT_REFUSED(subsequences({1, 2}), "the first start is 1");
  EXPECT_REFUSED(subsequences({0, 2, 1}), "start 2 is 1, which does not rise");
  EXPECT_REFUSED(subsequences({0, 2, 4}), "do not list the end");
  EXPECT_EQ(labels(4), absl::OkStatus());
  EXPECT_EQ(labels(12), absl::OkStatus());
  EXPECT_REFUSED(labels(8), "labels: a row has one, or one for each output");
  EXPECT_REFUSED(bind([](v1::Batch& batch) {
                   SetNumbers(*batch.mutable_weights(), std::vector<int8_t>{1, 0, -1, 1});
                 }),
                 "weights: row 3: -1 is not a finite number of zero or more");
  EXPECT_REFUSED(bind([](v1::Batch& batch) {
                   SetNumbers(*batch.mutable_base_margins(), std::vector<float>(4));
                 }),
                 "base_margins: values holds 16 bytes");
}

TEST(Bind, ReadsRecords) {
  const Rows rows = Must(Bind(
      Customers(), RecordOf(R"({"age":null,"city":"Lima","branch":"9007199254740993","x":[]})")));
  EXPECT_THAT(NumbersOf(rows, 0), ElementsAre(IsNan()));
  EXPECT_EQ(std::string_view(ReadText(rows.sources[1], 0).data, 4), "Lima");
  EXPECT_THAT(NumbersOf(rows, 2), ElementsAre(1));
}

TEST(Bind, RefusesRecordsThatItWouldHaveToGuessAt) {
  const auto bind = [](const char* json) { return Bind(Customers(), RecordOf(json)); };
  EXPECT_REFUSED(bind(R"({"age":1,"branch":7})"), R"(column "city": the record lacks)");
  EXPECT_REFUSED(bind(R"({"age":1,"city":0,"branch":7})"), "the column's categories are text");
  EXPECT_REFUSED(bind(R"({"age":1,"city":"","branch":1e17})"), "send it as text");
  EXPECT_REFUSED(bind(R"({"age":[1],"city":"","branch":7})"), "not a list or an object");
}

}  // namespace
}  // namespace understory
