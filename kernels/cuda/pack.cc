#include "kernels/cuda/pack.h"

#include <algorithm>

namespace understory::cuda {
namespace {

constexpr uint32_t kNotPacked = UINT32_MAX;

// The view as it will be on the device, where only rows [begin, end) may be read.
Cells PackCells(Cells cells, int64_t begin, int64_t end, Packer& packer) {
  if (cells.layout == Layout::kText && cells.indices != nullptr) {
    cells.indices = packer.AddRange(cells.indices, 4 * begin, 4 * end);
    begin = 0;
    end = cells.dictionary_size;
  }
  // From here on, `begin` and `end` count values.
  if (cells.layout == Layout::kDense) {
    begin *= cells.width;
    end *= cells.width;
  } else {
    const char* offsets = cells.offsets;
    cells.offsets = packer.AddRange(offsets, 4 * begin, 4 * (end + 1));
    begin = LoadAt<uint32_t>(offsets, begin);
    end = LoadAt<uint32_t>(offsets, end);
  }
  if (cells.layout == Layout::kSparse) {
    cells.indices = packer.AddRange(cells.indices, 4 * begin, 4 * end);
  }
  const int size = cells.layout == Layout::kText ? 1 : SizeOf(cells.type);
  cells.values = packer.AddRange(cells.values, size * begin, size * end);
  cells.validity = packer.AddRange(cells.validity, begin / 8, (end + 7) / 8);
  return cells;
}

}  // namespace

DeviceSteps PackSteps(const StepList& list, Packer& packer) {
  return {.steps = packer.Add(list.steps),
          .operands = packer.Add(list.operands),
          .results = packer.Add(list.results),
          .count = std::ssize(list.steps),
          .reads = std::ranges::count_if(list.steps, &Step::reads_column)};
}

DevicePlan PackPlan(const Plan& plan, Packer& packer) {
  return {.lookups = {packer.Add(plan.program.lookup_entries()),
                      packer.Add(plan.program.lookup_keys())},
          .reading = plan.reading,
          .link = plan.link,
          .depth = plan.depth,
          .axis_count = std::ssize(plan.binning.axes),
          .slice_count = std::ssize(plan.slices),
          .credit_count = std::ssize(plan.credits),
          .axes = packer.Add(plan.binning.axes),
          .cuts = packer.Add(plan.binning.cuts),
          .slots = packer.Add(plan.binning.slots),
          .tables = packer.Add(plan.binning.tables),
          .trees = packer.Add(plan.trees),
          .splits = packer.Add(plan.splits),
          .values = packer.Add(plan.values),
          .shap_values = packer.Add(plan.shap_values),
          .linear_leaves = packer.Add(plan.linear_leaves),
          .linear_terms = packer.Add(plan.linear_terms),
          .curves = packer.Add(plan.curves),
          .weights = packer.Add(plan.weights),
          .slices = packer.Add(plan.slices),
          .credits = packer.Add(plan.credits),
          .credit_terms = packer.Add(plan.credit_terms),
          .intercepts = packer.Add(plan.intercepts),
          .constants = packer.Add(plan.constants)};
}

const DevicePart* PartPacker::Pack(std::span<const Step> reads, std::span<const Part> parts,
                                   Packer& packer) {
  parts_.clear();
  int64_t lane = 0;
  for (const Part& part : parts) {
    sources_.clear();
    places_.clear();
    packed_as_.assign(part.rows->sources.size(), kNotPacked);
    for (const Step& step : reads) {
      const Place place = part.rows->place(step.input);
      if (packed_as_[place.source] == kNotPacked) {
        packed_as_[place.source] = sources_.size();
        sources_.push_back(PackCells(part.rows->sources[place.source], part.first,
                                     part.first + part.count, packer));
      }
      places_.push_back({packed_as_[place.source], place.position});
    }
    parts_.push_back({lane, part.first, packer.Add(sources_), packer.Add(places_)});
    if (const std::optional<Cells>& base = part.rows->extras.base_margins) {
      const Cells packed = PackCells(*base, part.first, part.first + part.count, packer);
      parts_.back().base_margins = packer.Add(&packed, 1);
    }
    lane += part.count;
  }
  return packer.Add(parts_);
}

}  // namespace understory::cuda
