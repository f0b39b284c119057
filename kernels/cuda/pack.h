// Serializes a plan, once, and then each pass's rows, for copying to the GPU. These functions add
// arrays to a Packer, and return the structs of launch.h with the device addresses filled in.
#pragma once

#include <span>
#include <vector>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/packer.h"
#include "kernels/engine.h"
#include "kernels/plan/explainer.h"

namespace understory::cuda {

DeviceSteps PackSteps(const StepList& list, Packer& packer);
DevicePlan PackPlan(const Plan& plan, const Tours& tours, Packer& packer);
// Leaves out the background, which is uploaded separately because explainers may share it.
DeviceExplainer PackExplainer(const Explainer& explainer, const Shape& shape, Packer& packer);

// Packs callers' buffers as they are, but only the rows in the parts and the sources that the steps
// read. It keeps its working memory from one pass to the next.
class PartPacker {
 public:
  const DevicePart* Pack(std::span<const Step> reads, std::span<const Part> parts, Packer& packer);

 private:
  std::vector<DevicePart> parts_;
  std::vector<Cells> sources_;
  std::vector<Place> places_;
  std::vector<uint32_t> packed_as_;  // By the request's source: its index in sources_.
};

}  // namespace understory::cuda
