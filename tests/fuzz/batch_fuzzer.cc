// Any bytes that parse as a request must be refused by the validator, or else be rows on which the
// CPU and the emulated GPU agree, within their buffers.

#include <cstdint>

#include "absl/log/check.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/self_check.h"
#include "models/base/text.h"
#include "models/batch/bind.h"
#include "models/batch/select.h"
#include "understory/v1/inference.pb.h"

namespace understory {
namespace {

// Larger batches are checked but not run, which would only slow the search.
constexpr int64_t kMostRows = 200;

// One column of each kind, each with a tree.
std::shared_ptr<const Plan> MakePlan() {
  const auto category = [](const char* name, absl::StatusOr<Vocabulary> vocabulary) {
    return Column{.name = name,
                  .kind = Column::Kind::kCategory,
                  .vocabulary = std::make_shared<Vocabulary>(*std::move(vocabulary)),
                  .rules = {.missing = Policy::kFlag, .unseen = Policy::kReject}};
  };
  const Schema schema = *Schema::Create(
      {{{.name = "a"},
        category("b", Vocabulary::OfTexts({"x", "é"})),
        category("c", Vocabulary::OfNumbers(Vocabulary::Type::kInteger, {FromInteger(1)})),
        {.name = "d", .kind = Column::Kind::kHashed}}});
  ForestSpec spec{.features = schema.size(), .intercepts = {0}, .reading = {.finite = true}};
  for (int32_t feature = 0; feature < spec.features; ++feature) {
    spec.trees.push_back({.nodes = {{.left = 1, .right = 2, .feature = feature, .threshold = 1},
                                    {.index = 0},
                                    {.index = 1}},
                          .values = {1, 2}});
  }
  return *Plan::Compile({Program::Direct(schema), *Forest::Create(std::move(spec))});
}

void Fuzz(const v1::ExplainRequest& request) {
  static const std::shared_ptr<const Plan> plan = MakePlan();
  static const Engine& on_cpu = *cpu::OpenDevice().load(plan)->release();
  static const Engine& on_cuda =
      *cuda::OpenDevice({.streams = 1, .most_rows = 3})->load(plan)->release();
  const Schema& schema = plan->program.schema();
  const BindOptions options{.keep_going = request.keep_going()};
  const absl::StatusOr<Rows> rows = request.has_batch() ? Bind(schema, request.batch(), options)
                                                        : Bind(schema, request.records(), options);
  CHECK(rows.status().message() == Printable(rows.status().message())) << rows.status();
  if (!rows.ok() || rows->count == 0 || rows->count > kMostRows) return;
  CHECK_OK(CheckAgreement(*plan, on_cuda, on_cpu, *rows));
  if (!request.has_batch()) return;
  const uint32_t last = rows->count - 1;
  CHECK_OK(Bind(schema, BatchView::Create(request.batch()).value().Select({&last, 1}), options)
               .status());
}

}  // namespace
}  // namespace understory

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  understory::v1::ExplainRequest request;
  if (request.ParseFromArray(data, size)) understory::Fuzz(request);
  return 0;
}
