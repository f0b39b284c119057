// Stands in for the back end in a build without nvcc: `--define cuda_architectures=none`.
#include "kernels/cuda/cuda.h"

namespace understory::cuda {

absl::StatusOr<Device> OpenDevice(const Options& /*options*/) {
  return absl::UnavailableError(kLeftOut);
}

}  // namespace understory::cuda
