#include "kernels/cuda/pack.h"

#include <algorithm>
#include <numeric>

namespace understory::cuda {

DeviceSteps PackSteps(const StepList& list, Packer& packer) {
  return {.steps = packer.Add(list.steps),
          .operands = packer.Add(list.operands),
          .results = packer.Add(list.results),
          .count = std::ssize(list.steps),
          .reads = std::ranges::count_if(list.steps, &Step::reads_column)};
}

DevicePlan PackPlan(const Plan& plan, const Tours& tours, Packer& packer) {
  std::vector<MarginTerm> terms;
  for (const Slice& slice : plan.slices) {
    for (uint32_t i = 0; i < slice.trees; ++i) {
      terms.push_back({slice.first_tree + i, slice.output});
    }
  }
  return {.lookups = {packer.Add(plan.program.lookup_entries()),
                      packer.Add(plan.program.lookup_keys())},
          .reading = plan.reading,
          .link = plan.link,
          .depth = plan.depth,
          .axis_count = std::ssize(plan.binning.axes),
          .slice_count = std::ssize(plan.slices),
          .term_count = std::ssize(terms),
          .tours = tours.sizes,
          .axes = packer.Add(plan.binning.axes),
          .cuts = packer.Add(plan.binning.cuts),
          .slots = packer.Add(plan.binning.slots),
          .tables = packer.Add(plan.binning.tables),
          .forest = plan.View(packer.Placer()),
          .linear_leaves = packer.Add(plan.linear_leaves),
          .linear_terms = packer.Add(plan.linear_terms),
          .slices = packer.Add(plan.slices),
          .intercepts = packer.Add(plan.intercepts),
          .constants = packer.Add(plan.constants),
          .terms = packer.Add(terms),
          .moves = packer.Add(tours.moves),
          .tour_starts = packer.Add(tours.starts)};
}

DeviceExplainer PackExplainer(const Explainer& explainer, const Shape& shape, Packer& packer) {
  const auto pack = [&](const CellSums& sums, int64_t cells) {
    std::vector<uint32_t> starts(cells + 1);
    for (const CellSum& sum : sums.cell_sums) starts[sum.cell + 1] = sum.terms;
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    return DeviceCellSums{packer.Add(starts), packer.Add(sums.terms)};
  };
  DeviceExplainer packed{
      .contributions = pack(explainer.layout->sums, shape.outputs * shape.contributors),
      .unit = explainer.unit,
      .walks = explainer.walks()};
  if (explainer.pairs != nullptr) {
    packed.pairs = explainer.pairs->View(packer.Placer());
    packed.pair_cells = pack(explainer.pairs->sums, shape.pairs);
  }
  return packed;
}

const DevicePart* PartPacker::Pack(std::span<const Step> reads, std::span<const Part> parts,
                                   Packer& packer) {
  constexpr uint32_t kNotPacked = UINT32_MAX;
  parts_.clear();
  int64_t packed_rows = 0;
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
    const auto pack = [&](const std::optional<Cells>& cells) -> const Cells* {
      if (!cells) return nullptr;
      const Cells packed = PackCells(*cells, part.first, part.first + part.count, packer);
      return packer.Add(&packed, 1);
    };
    parts_.push_back({packed_rows, part.first, packer.Add(sources_), packer.Add(places_),
                      pack(part.rows->extras.base_margins), pack(part.rows->extras.targets),
                      static_cast<bool>(part.results->kept)});
    packed_rows += part.count;
  }
  return packer.Add(parts_);
}

}  // namespace understory::cuda
