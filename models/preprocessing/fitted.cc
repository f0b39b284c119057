#include "models/preprocessing/fitted.h"

#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

using State = v1::Preprocessing;

// fastai adds this to a standard deviation, so that a constant column divides safely.
constexpr double kStdPadding = 1e-7;

absl::StatusOr<Schema> SchemaOf(const State& state, bool absent_is_zero) {
  SchemaSpec spec{.absent_is_zero = absent_is_zero};
  for (const State::Column& fitted : state.columns()) {
    Column& column = spec.columns.emplace_back(
        Column{.name = fitted.name(),

               .float32 = fitted.width() == v1::WIDTH_FLOAT32,
               .rules = {fitted.required() ? Policy::kReject : Policy::kAllow}});
    if (!fitted.has_vocabulary()) continue;
    ASSIGN_OR_RETURN(Vocabulary vocabulary,
                     At(FromMessage(fitted.vocabulary()), "column ", Quote(fitted.name())));
    column.kind = Column::Kind::kCategory;
    column.vocabulary = std::make_shared<Vocabulary>(std::move(vocabulary));
  }
  return Schema::Create(std::move(spec));
}

absl::StatusOr<uint32_t> AddNormalize(const State::Normalize& moments, const Column& column,
                                      uint32_t input, Program& program) {
  if (!moments.has_mean() || !moments.has_std() || !std::isfinite(moments.mean()) ||
      !std::isfinite(moments.std()) || moments.std() < 0) {
    return Invalid("normalize needs a finite mean and a finite std that is not negative");
  }
  const double divisor = column.float32
                             ? RoundToFloat32(moments.std()) + RoundToFloat32(kStdPadding)
                             : moments.std() + kStdPadding;
  return program.AddStep(Op::kDivide, program.AddStep(Op::kAdd, input, -moments.mean()), divisor);
}

absl::StatusOr<uint32_t> AddStep(const State::Step& step, const Column& column, uint32_t input,
                                 Program& program) {
  switch (step.kind_case()) {
    case State::Step::kFill:
      if (!step.fill().has_value() || !std::isfinite(step.fill().value())) {
        return Invalid("fill needs a finite value");
      }
      return program.AddStep(Op::kFill, input, step.fill().value());
    case State::Step::kFlagMissing:
      return program.AddStep(Op::kAdd, program.AddStep(Op::kIsMissing, input), 1);
    case State::Step::kCategorify:
      if (column.vocabulary == nullptr) {
        return Invalid("categorify needs column ", Quote(column.name), " to have a vocabulary");
      }
      return program.AddStep(Op::kFill, program.AddStep(Op::kAdd, input, 1), 0);
    case State::Step::kNormalize:
      return AddNormalize(step.normalize(), column, input, program);
    case State::Step::KIND_NOT_SET:
      break;
  }
  return Invalid("a step is empty");
}

}  // namespace

absl::StatusOr<Program> CompileFitted(const State& state, bool absent_is_zero) {
  ASSIGN_OR_RETURN(Schema schema, SchemaOf(state, absent_is_zero));
  Program program(std::move(schema));
  absl::flat_hash_set<std::string_view> names;
  for (const State::Feature& feature : state.features()) {
    if (feature.name().empty() || !names.insert(feature.name()).second) {
      return Invalid("feature ", Quote(feature.name()), " needs a name of its own");
    }
    const std::optional<uint32_t> column = program.schema().Find(feature.column());
    if (!column) {
      return Invalid("feature ", Quote(feature.name()), " is made from ", Quote(feature.column()),
                     ", which is not among the columns");
    }
    uint32_t result = *column;
    for (const State::Step& step : feature.steps()) {
      ASSIGN_OR_RETURN(result,
                       At(AddStep(step, program.schema().columns()[*column], result, program),
                          "feature ", Quote(feature.name())));
    }
    program.AddFeature({feature.name(), result, program.AddPlayer({*column})});
  }
  return program;
}

}  // namespace understory
