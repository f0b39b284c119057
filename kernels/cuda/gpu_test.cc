#include "kernels/cuda/cuda.h"
#include "kernels/testing/engine_suite.h"

namespace understory {
namespace {

INSTANTIATE_TEST_SUITE_P(
    Gpu, EngineSuite,
    ::testing::Values(Subject{"WholePasses", [] { return cuda::OpenDevice(); }},
                      Subject{
                          "SmallPasses",
                          [] { return cuda::OpenDevice({.most_rows = 64, .direct_bytes = 0}); }}),
    NameOfSubject);

}  // namespace
}  // namespace understory
