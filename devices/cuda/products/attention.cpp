#include "devices/cuda/products/attention.h"

#include "core/ir/clusters.h"
#include "core/ir/rewriter.h"
#include "core/ir/strides.h"
#include "devices/cuda/codegen/key_limits.h"
#include "devices/cuda/products/library_call.h"
#include "devices/cuda/products/sequence.h"

namespace graphrun::cuda {
namespace {

std::unique_ptr<GpuKernel> in_parts(GeneratedKernels& generated, const KernelRequest& request) {
  auto sequence = std::make_unique<Sequence>();
  std::vector<Operand> inputs;
  std::vector<Sequence::Place> places;
  const auto append = [&](const Primitive& primitive, const Operand& result, bool is_last) {
    const Sequence::Place place = is_last ? Sequence::Place(Sequence::Buffer{request.inputs.size()})
                                          : sequence->reserve(result.count() * size_of(result.dtype));
    places.push_back(place);
    sequence->append(generated.make(KernelRequest{primitive, inputs, {result}, 1, request.fleeting}), places);
    inputs = {result};
    places = {place};
  };
  for (const PlacedPart& part : parts_of(request.primitive)) {
    const bool is_first = inputs.empty();
    for (size_t k = part.offset + inputs.size(); k < part.end; ++k) {
      inputs.push_back(request.inputs[k]);
      places.emplace_back(Sequence::Buffer{k});
    }
    const Fused& fused = *part.cluster;
    const Shape shape = sizes(fused.results[0].dims);
    const Operand result{.dtype = fused.steps[fused.results[0].step].dtype,
                         .shape = shape,
                         .strides = row_major_strides(shape),
                         .alignment = full_alignment};
    append(fused, result, false);
    if (is_first) append(Softmax{}, result, false);
  }
  // A MatMul's result is row-major, but attention's may have its axes in any order.
  const Operand& output = request.outputs[0];
  append(copy_primitive({output.dtype, static_dims(output.shape)}), output, true);
  return sequence;
}

}  // namespace

std::vector<Candidate> attention_candidates(GeneratedKernels& generated) {
  std::vector<Candidate> candidates;
  if (generated.target().architecture >= 80) {
    const auto build = [&generated](const KernelRequest& asked) { return generated.make(asked); };
    candidates.push_back({.label = "one kernel", .build = build, .slack = attention_slack});
  }
  candidates.push_back(
      {"plain", [&generated](const KernelRequest& asked) { return in_parts(generated, asked); }});
  return candidates;
}

void make_masks_realistic(Trial& trial) {
  const auto& attention = std::get<Attention>(trial.request().primitive);
  const auto keys = static_cast<double>(attention.scores.cluster->space.back().size());
  for (const KeyLimit& limit : key_limits(attention, trial.request().inputs)) {
    trial.fill(limit.positions, [&](double along) { return along * keys; });
    trial.fill(limit.limits,
               [&](double along) { return limit.shows_below ? along * keys + 1 : along * keys / 2; });
  }
}

}  // namespace graphrun::cuda
