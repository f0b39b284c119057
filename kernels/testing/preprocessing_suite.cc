// Every engine's encode stage, from wire batches through fitted state.

#include <bit>
#include <cmath>
#include <map>

#include "absl/time/civil_time.h"
#include "google/protobuf/util/json_util.h"
#include "kernels/cpu/cpu.h"
#include "kernels/testing/engine_suite.h"
#include "kernels/testing/random_models.h"
#include "models/batch/bind.h"
#include "models/batch/builder.h"
#include "models/preprocessing/fitted.h"

namespace understory {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::NanSensitiveDoubleEq;
using ::testing::Pointwise;

Model Fitted(std::string_view json) {
  v1::Preprocessing state;
  Must(google::protobuf::util::JsonStringToMessage(json, &state));
  return {Must(CompileFitted(state)),
          Must(Forest::Create({.features = state.features_size(), .intercepts = {0}}))};
}

Model Categorified(std::string_view vocabulary) {
  return Fitted(absl::StrCat(
      R"({"columns": [{"name": "a", "vocabulary": )", vocabulary,
      R"(}], "features": [{"name": "a", "column": "a", "steps": [{"categorify": {}}]}]})"));
}

Results Transform(const Engine& engine, const Model& model, const v1::Batch& batch) {
  return Must(engine.Run({Task::kTransform}, Must(Bind(model.program.schema(), batch))));
}

template <typename T>
v1::Batch BatchOf(const std::vector<T>& values) {
  v1::Batch batch;
  AddColumn(batch, "a", values);
  return batch;
}

TEST_P(EngineSuite, CategorifyCountsFromOneAndSendsUnseenToZero) {
  const Model model = Categorified(R"({"integers": [0, 1, 2]})");
  const Results results =
      Transform(*Load(model), model, BatchOf<float>({1, 0, 3, -1, 2, 0.5, NAN}));
  EXPECT_THAT(results.features.span(), ElementsAre(2, 1, 0, 0, 3, 0, 0));
  EXPECT_EQ(results.counts.at(0), (ColumnCounts{.missing = 1, .unseen = 3}));
}

TEST_P(EngineSuite, ACheckRejectsInItsOwnNameThoughNoTreeNeedsIt) {
  const Model model = Fitted(R"({
      "columns": [{"name": "a", "required": true}, {"name": "b"}],
      "features": [{"name": "a", "column": "a"}],
      "checks": [{"name": "ratio", "column": "a", "steps": [{"divide": {"column": "b"}}]}]})");
  v1::Batch batch = BatchOf<double>({1, 1, 0, kMissing});
  AddColumn(batch, "b", std::vector<double>{2, 0, 0, 1});
  const Rows rows = Must(Bind(model.program.schema(), batch));
  EXPECT_EQ(model.program.Subject(2), (Contributor{"ratio", {0, 1}}));
  for (const Task task : {Task::kTransform, Task::kPredict}) {
    EXPECT_THAT(Must(Load(model)->Run({task}, rows)).faults,
                ElementsAre(kNoFault, MakeFault(2, Problem::kInfinite),
                            MakeFault(2, Problem::kMissing), MakeFault(0, Problem::kMissing)));
  }
}

// The one feature that the steps make from column "a", beside a column "b" of 2, 0, 4, 8, 1, 2...
std::vector<double> After(const Device& device, std::string_view steps,
                          const std::vector<double>& a) {
  const Model model = Fitted(absl::StrCat(R"({"columns": [{"name": "a"}, {"name": "b"}], )",
                                          R"("features": [{"name": "x", "column": "a", "steps": [)",
                                          steps, "]}]}"));
  v1::Batch batch = BatchOf(a);
  std::vector<double> b(a.size());
  for (size_t i = 0; i < b.size(); ++i) b[i] = std::array{2, 0, 4, 8, 1}[i % 5];
  AddColumn(batch, "b", b);
  const Results results = Transform(*Must(device.load(Must(Plan::Compile(model)))), model, batch);
  return {results.features.span().begin(), results.features.span().end()};
}

TEST_P(EngineSuite, EachStepDoesWhatItsCommentSays) {
  const double nan = kMissing;
  const double inf = HUGE_VAL;
  const std::pair<const char*, std::vector<double>> cases[] = {
      {R"({"is_missing": {}})", {0, 0, 0, 0, 1}},
      {R"({"mark_missing": {"value": 0}})", {-1, nan, 1, 4, nan}},
      {R"({"equals": {"value": 1}})", {0, 0, 1, 0, 0}},
      {R"({"lookup": {"values": [7, "NaN"], "otherwise": 9}})", {9, 7, nan, 9, nan}},
      {R"({"lookup": {"keys": [4, -1], "values": [5, 6]}})", {6, nan, nan, 5, nan}},
      {R"({"subtract": {"value": 1, "reversed": true}})", {2, 1, 0, -3, nan}},
      {R"({"subtract": {"column": "b"}}, {"multiply": {"value": 2}})", {-6, 0, -6, -8, nan}},
      {R"({"divide": {"column": "b"}})", {-0.5, nan, 0.25, 0.5, nan}},
      {R"({"divide": {"value": 8, "reversed": true}})", {-8, inf, 8, 2, nan}},
      {R"({"apply": "FUNCTION_LOG2"})", {nan, -inf, 0, 2, nan}},
      {R"({"apply": "FUNCTION_LOG1P"}, {"apply": "FUNCTION_EXPM1"})", {-1, 0, 1, 4, nan}},
      {R"({"apply": "FUNCTION_ABS"}, {"apply": "FUNCTION_SQRT"})", {1, 0, 1, 2, nan}},
      {R"({"add": {"value": 0.5}}, {"apply": "FUNCTION_FLOOR"})", {-1, 0, 1, 4, nan}},
      {R"({"clip": {"min": 0, "max": 3}})", {0, 0, 1, 3, nan}},
      {R"({"bin": {"edges": [0, 2, 4]}})", {0, 1, 1, 3, nan}},
      {R"({"cast": "WIDTH_FLOAT32"}, {"multiply": {"value": 0.1}})", {-0.1f, 0, 0.1f, 0.4f, nan}},
      {R"({"bin": {"edges": [0, 2], "values": [7, "NaN", 9]}})", {7, nan, nan, 9, nan}},
      {R"({"less": {"column": "b"}})", {1, 0, 1, 1, 0}},
      {R"({"less_equal": {"value": 1, "reversed": true}})", {0, 0, 1, 1, 0}},
      {R"({"equal": {"column": "b"}})", {0, 1, 0, 0, 0}},
      {R"({"maximum": {"column": "b", "reversed": true}})", {2, 0, 4, 8, nan}},
      {R"({"minimum": {"column": "b"}})", {-1, 0, 1, 4, nan}},
      {R"({"power": {"value": 2, "reversed": true}})", {0.5, 1, 2, 16, nan}},
      {R"({"remainder": {"value": -3}})", {-1, 0, -2, -2, nan}},
      {R"({"floor_divide": {"column": "b", "reversed": true}})", {-2, nan, 4, 2, nan}},
      {R"({"or_else": {"column": "b"}})", {-1, 0, 1, 4, 1}},
      {R"({"only_if": {"column": "b", "reversed": true}})", {nan, nan, 4, nan, nan}},
      {R"({"add": {"value": 0.5}}, {"apply": "FUNCTION_RINT"})", {0, 0, 2, 4, nan}},
      {R"({"add": {"value": 0.5}}, {"apply": "FUNCTION_TRUNC"})", {0, 0, 1, 4, nan}},
  };
  for (const auto& [steps, expected] : cases) {
    EXPECT_THAT(After(device(), steps, {-1, 0, 1, 4, nan}),
                Pointwise(NanSensitiveDoubleEq(), expected))
        << steps;
  }
}

TEST_P(EngineSuite, DatePartsFollowTheCalendar) {
  std::vector<double> times;
  std::map<std::string, std::vector<double>> expected;
  for (const int year : {1, 1600, 1899, 1969, 1999, 2023, 2099, 9998}) {
    for (absl::CivilDay day(year); day.year() < year + 2; ++day) {
      const auto start = static_cast<double>((day - absl::CivilDay(1970)) * 86400);
      times.insert(times.end(), {start, start + 86399.999});
      for (const auto& [name, part] : {std::pair<const char*, double>("YEAR", day.year()),
                                       {"MONTH", day.month()},
                                       {"DAY", day.day()},
                                       {"DAY_OF_YEAR", absl::GetYearDay(day)}}) {
        expected[name].insert(expected[name].end(), 2, part);
      }
    }
  }
  for (const auto& [name, parts] : expected) {
    const Model model = Fitted(
        absl::StrCat(R"({"columns": [{"name": "a"}], "features": [{"name": "a", "column": "a", )",
                     R"("steps": [{"apply": "FUNCTION_)", name, R"("}]}]})"));
    EXPECT_THAT(Transform(*Load(model), model, BatchOf(times)).features.span(),
                ElementsAreArray(parts))
        << name;
  }
}

TEST_P(EngineSuite, CategoriesAreHashedAsTheyAreSpelt) {
  const auto hashes = [](std::initializer_list<std::string_view> texts) {
    std::vector<double> numbers;
    for (const std::string_view text : texts) {
      numbers.push_back(CategoryHash({text.data(), static_cast<uint32_t>(text.size())}));
    }
    return numbers;
  };
  EXPECT_EQ(
      After(device(), R"({"hash": {"keys": [7], "texts": ["seven"]}})", {0, -10, 7, 905, -0x1p63}),
      hashes({"0", "-10", "seven", "905", "-9223372036854775808"}));

  const Model model = Fitted(R"({
      "columns": [{"name": "a", "vocabulary": {"texts": ["x"]}, "unseen_is_last": true,
                   "cleaning": {"leading": " ", "trailing": " é", "characters": {"X": "x", "Ö": "oe"}}}],
      "features": [{"name": "a", "column": "a",
                    "steps": [{"hash": {"keys": [0], "texts": ["y"], "reads_text": true}}]}]})");
  v1::Batch batch;
  AddTextColumn(batch, "a", {"x", " X é", "é Öl", "è"});
  EXPECT_THAT(Transform(*Load(model), model, batch).features.span(),
              ElementsAreArray(hashes({"y", "y", "é oel", "è"})));
}

TEST_P(EngineSuite, TheLogarithmOfAPowerIsWhole) {
  EXPECT_EQ(After(device(), R"({"apply": "FUNCTION_LOG2"})", {8, 64, 4096, 8192, 0.125}),
            (std::vector<double>{3, 6, 12, 13, -3}));
  EXPECT_EQ(After(device(), R"({"apply": "FUNCTION_LOG10"})", {10, 1e3, 1e6, 1e9, 1e15}),
            (std::vector<double>{1, 3, 6, 9, 15}));
  EXPECT_THAT(After(device(), R"({"apply": "FUNCTION_LOG10"})", {0.1, 0.01, 1e-5}),
              ElementsAre(-1, -2, -5));
}

TEST_P(EngineSuite, EveryStepGivesTheSameBitsOnEveryDevice) {
  Random random(5);
  std::vector<double> values = {0,    -0.0, 1,     -1,       5e-324,    709.7,
                                -745, 1e22, 1e300, HUGE_VAL, -HUGE_VAL, kMissing};
  while (values.size() < 400) values.push_back(std::ldexp(random.Signed(), random.Below(50) - 20));
  std::vector<std::string> steps = {R"({"normalize": {"mean": 0.3, "std": 1.7}})",
                                    R"({"power": {"value": 0.37}})",
                                    R"({"power": {"value": 1.1, "reversed": true}})"};
  for (const char* name : {"power", "divide", "remainder", "floor_divide"}) {
    steps.push_back(absl::StrCat(R"({")", name, R"(": {"column": "b"}})"));
  }
  for (const char* name : {"LOG", "LOG1P", "LOG2", "LOG10", "EXP", "EXPM1", "SQRT", "SIN", "COS"}) {
    steps.push_back(absl::StrCat(R"({"apply": "FUNCTION_)", name, R"("})"));
  }
  const auto bits = [&](const Device& on, const std::string& step) {
    std::vector<uint64_t> all;
    for (const double x : After(on, step, values)) {
      all.push_back(std::isnan(x) ? 1 : std::bit_cast<uint64_t>(x));
    }
    return all;
  };
  for (const std::string& step : steps) {
    for (const std::string before : {"", R"({"cast": "WIDTH_FLOAT32"},)"}) {
      EXPECT_EQ(bits(device(), before + step), bits(cpu::OpenDevice(), before + step))
          << before << step;
    }
  }
}

TEST_P(EngineSuite, TextsThatDifferOnlyInLengthOrOneByteStayApart) {
  std::vector<std::string> cells;
  std::string vocabulary;
  std::vector<double> expected;
  for (int size = 1; size <= 40; ++size) {
    const std::string text(size, 'x');
    absl::StrAppend(&vocabulary, size == 1 ? "" : ",", "\"", text, "\"");
    cells.insert(cells.end(), {text, text + '\0', text.substr(1) + 'y', 'y' + text.substr(1)});
    expected.insert(expected.end(), {1.0 * size, 0, 0, 0});
  }
  const Model model = Categorified(absl::StrCat(R"({"texts": [)", vocabulary, "]}"));
  v1::Batch batch;
  AddTextColumn(batch, "a", cells);
  EXPECT_THAT(Transform(*Load(model), model, batch).features.span(), ElementsAreArray(expected));
}

TEST_P(EngineSuite, WideIdsAndRealsStayExact) {
  const Model ids = Categorified(R"({"integers": ["9007199254740992", "9007199254740993", -1]})");
  EXPECT_THAT(Transform(*Load(ids), ids,
                        BatchOf<uint64_t>({9007199254740993, 9007199254740992, UINT64_MAX}))
                  .features.span(),
              ElementsAre(2, 1, 0));
  const Model reals = Categorified(R"({"reals": [0.5, 0]})");
  EXPECT_THAT(Transform(*Load(reals), reals, BatchOf<double>({-0.0, 0.5, 1})).features.span(),
              ElementsAre(2, 1, 0));
}

TEST_P(EngineSuite, TextIsTheSamePlainOrByDictionaryOrByCode) {
  const std::string long_text(200, 'x');
  const std::vector<std::string> strings = {"b", "São Paulo", long_text, "unseen"};
  const Model model =
      Categorified(absl::StrCat(R"({"texts": ["b", "São Paulo", ")", long_text, R"("]})"));
  Random random(1);
  std::vector<int32_t> codes;
  std::vector<std::string> texts;
  std::vector<double> expected;
  for (int row = 0; row < 150; ++row) {
    const int code = codes.emplace_back(random.Below(5) - 1);
    texts.push_back(code < 0 ? "" : strings[code]);
    expected.push_back(code == 3 ? 0 : code + 1);
  }
  std::vector<v1::Batch> batches(3);
  AddTextColumn(batches[0], "a", texts);
  AddTextColumn(batches[1], "a", strings).set_indices(AsBytes(codes));
  batches[1].set_rows(codes.size());
  AddColumn(batches[2], "a", codes).set_codes(true);
  const ColumnCounts counts{static_cast<uint32_t>(std::ranges::count(codes, -1)),
                            static_cast<uint32_t>(std::ranges::count(codes, 3))};
  for (const v1::Batch& batch : batches) {
    const Results results = Transform(*Load(model), model, batch);
    EXPECT_THAT(results.features.span(), ElementsAreArray(expected));
    EXPECT_EQ(results.counts.at(0), counts);
  }
}

TEST_P(EngineSuite, EmptyTextCanBeACategoryAndStillDifferFromMissing) {
  const Model model = Categorified(R"({"texts": ["x", ""]})");
  v1::Batch batch;
  AddTextColumn(batch, "a", {"", "x"}).set_indices(AsBytes(std::vector<int32_t>{0, -1}));
  EXPECT_THAT(Transform(*Load(model), model, batch).features.span(), ElementsAre(2, 0));
}

TEST_P(EngineSuite, FillFlagsAndNormalizeChain) {
  const Model model = Fitted(R"({"columns": [{"name": "a"}], "features": [
      {"name": "a_na", "column": "a", "steps": [{"flag_missing": {}}]},
      {"name": "a", "column": "a", "steps": [{"fill": {"value": 1.5}}, {"normalize": {"mean": 2, "std": 3}}]}]})");
  EXPECT_THAT(Transform(*Load(model), model, BatchOf<double>({5, NAN})).features.span(),
              ElementsAre(1, 3 / (3 + 1e-7), 2, -0.5 / (3 + 1e-7)));
}

TEST_P(EngineSuite, AFloat32ColumnComputesInFloat32) {
  const Model model = Fitted(R"({"columns": [{"name": "a", "width": "WIDTH_FLOAT32"}], "features": [
      {"name": "a", "column": "a", "steps": [{"normalize": {"mean": 0.3, "std": 0.7}}]}]})");
  Random random(2);
  std::vector<double> values(100);
  std::vector<double> expected(100);
  for (int row = 0; row < 100; ++row) {
    values[row] = random.Signed();
    expected[row] = (static_cast<float>(values[row]) - 0.3f) / (0.7f + 1e-7f);
  }
  EXPECT_THAT(Transform(*Load(model), model, BatchOf(values)).features.span(),
              ElementsAreArray(expected));
}

TEST_P(EngineSuite, AMissingRequiredCellFaultsItsRowEvenIfNoTreeReadsIt) {
  const Model model = Fitted(
      R"({"columns": [{"name": "a", "required": true}], "features": [{"name": "a", "column": "a"}]})");
  const v1::Batch batch = BatchOf<float>({1, NAN, 2});
  EXPECT_THAT(
      Must(Load(model)->Run({Task::kPredict}, Must(Bind(model.program.schema(), batch)))).faults,
      ElementsAre(kNoFault, MakeFault(0, Problem::kMissing), kNoFault));
}

TEST_P(EngineSuite, RulesFlagOrRejectEachKindOfProblem) {
  using enum Policy;
  using enum Problem;
  Model model =
      Fitted(R"({"columns": [{"name": "a"}, {"name": "b", "vocabulary": {"texts": ["x"]}}],
                           "features": [{"name": "a", "column": "a"}]})");
  model.program.SetRules(0, {.missing = kReject, .out_of_range = kFlag, .low = 0, .high = 9});
  model.program.SetRules(1, {.missing = kFlag, .unseen = kReject});
  v1::Batch batch = BatchOf<float>({9, 9.5, NAN, 0});
  AddTextColumn(batch, "b", {"x", "", "x", "y"});
  const Results results = Transform(*Load(model), model, batch);
  EXPECT_THAT(results.flags, ElementsAre(kNone, kNone, kOutOfRange, Problem::kMissing, kNone, kNone,
                                         kNone, kNone));
  EXPECT_THAT(results.faults, ElementsAre(kNoFault, kNoFault, MakeFault(0, Problem::kMissing),
                                          MakeFault(1, kUnseen)));
}

// The values as T, with missing marked by a sentinel or else by a validity bit.
template <typename T>
void SetAs(const std::vector<double>& values, bool by_sentinel, v1::Numbers& numbers) {
  std::vector<T> typed;
  std::string validity((values.size() + 7) / 8, '\0');
  for (const double value : values) {
    if (!std::isnan(value)) validity[typed.size() / 8] |= static_cast<char>(1 << typed.size() % 8);
    typed.push_back(std::isnan(value) ? T{99} : static_cast<T>(value));
  }
  SetNumbers(numbers, typed);
  if (by_sentinel) numbers.set_sentinel(AsBytes(std::vector<T>{99}));
  if (!by_sentinel) numbers.set_validity(validity);
}

TEST_P(EngineSuite, EveryTypeAndLayoutGivesTheSameFeatures) {
  constexpr uint32_t kWidth = 3;
  const Model model = ModelOf({.features = kWidth, .intercepts = {0}});
  const auto engine = Load(model);
  Random random(3);
  std::vector<double> dense;
  std::vector<double> entries;
  std::vector<uint32_t> indices;
  std::vector<uint32_t> offsets = {0};
  for (uint32_t cell = 0; cell < 150 * kWidth; ++cell) {
    dense.push_back(random.OneIn(3) ? kMissing : random.Below(90));
    if (!std::isnan(dense.back()) || random.OneIn(3)) {
      entries.push_back(dense.back());
      indices.push_back(cell % kWidth);
    }
    if (cell % kWidth == kWidth - 1) offsets.push_back(indices.size());
  }
  for (const auto set :
       {SetAs<float>, SetAs<double>, SetAs<int8_t>, SetAs<int16_t>, SetAs<int32_t>, SetAs<int64_t>,
        SetAs<uint8_t>, SetAs<uint16_t>, SetAs<uint32_t>, SetAs<uint64_t>}) {
    for (const bool by_sentinel : {false, true}) {
      v1::Batch batch;
      v1::Block& block = AddBlock(batch, kWidth, dense);
      set(dense, by_sentinel, *block.mutable_dense());
      EXPECT_THAT(Transform(*engine, model, batch).features.span(),
                  Pointwise(NanSensitiveDoubleEq(), dense));
      block.mutable_sparse()->set_offsets(AsBytes(offsets));
      block.mutable_sparse()->set_indices(AsBytes(indices));
      set(entries, by_sentinel, *block.mutable_sparse()->mutable_values());
      EXPECT_THAT(Transform(*engine, model, batch).features.span(),
                  Pointwise(NanSensitiveDoubleEq(), dense));
    }
  }
}

TEST_P(EngineSuite, AStatisticLooksUpHashedText) {
  // What CatBoost 1.2 calls "a", alone and as a combination of one.
  constexpr uint32_t kHash = 3489901818;
  constexpr uint64_t kKey = 16670418538649264618u;
  Program program =
      Program::Direct(Must(Schema::Create({{{.name = "a", .kind = Column::Kind::kHashed}}})));
  const Operand operand{Operand::Kind::kHash, 0};
  const std::pair<uint64_t, double> entry(kKey, 7);
  program.AddFeature({"ctr", program.AddStatistic({&operand, 1}, {&entry, 1}, -1), 0});
  const Model model{std::move(program), Must(Forest::Create({.features = 2, .intercepts = {0}}))};
  v1::Batch batch;
  AddTextColumn(batch, "a", {"a", "b", ""});
  EXPECT_THAT(Transform(*Load(model), model, batch).features.span(),
              ElementsAre(kHash, 7, ::testing::Ne(kHash), -1, ::testing::Ne(kHash), -1));
}

}  // namespace
}  // namespace understory
