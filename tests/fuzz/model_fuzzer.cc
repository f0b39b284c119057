// Any bytes must be refused, or else be a model that the CPU scores as the reference does.

#include <cstdint>
#include <string_view>

#include "absl/log/check.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"
#include "kernels/self_check.h"
#include "models/base/text.h"
#include "models/formats/read_model.h"

namespace understory {
namespace {

// Larger models are read but not run, which would only slow the search.
constexpr int64_t kMostCells = 10000;

void Fuzz(std::string_view bytes) {
  const absl::StatusOr<Model> model = ReadModel(bytes);
  if (!model.ok()) {
    CHECK(model.status().message() == Printable(model.status().message())) << model.status();
    return;
  }
  if (int64_t{model->forest.features()} * model->forest.outputs() > kMostCells) return;
  const std::shared_ptr<const Plan> plan = Plan::Compile(*model).value();
  const std::unique_ptr<Engine> engine = cpu::OpenDevice().load(plan).value();
  const std::unique_ptr<Engine> oracle = reference::MakeEngine(*model);
  for (const int count : {1, 8}) {
    CHECK_OK(CheckAgreement(*plan, *engine, *oracle, ProbeRows(*plan, count)));
  }
}

}  // namespace
}  // namespace understory

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  understory::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
