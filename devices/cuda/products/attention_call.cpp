#include "devices/cuda/products/attention_call.h"

#include <array>
#include <cmath>

#include "core/device/head.h"
#include "devices/cuda/codegen/key_limits.h"
#include "devices/cuda/products/library_call.h"

namespace graphrun::cuda {
namespace {

/// Returns whether a part does no more than round its first step to `dtype`.
bool only_rounds_to(const Fused& part, DType dtype) {
  const Step& last = part.steps.back();
  return part.steps.size() == 2 && part.steps[0].dtype == DType::float32 && last.kind == Step::Kind::apply &&
         last.function == Function::cast && last.dtype == dtype && part.results[0].step == 1;
}

const Operand* constant_loaded_by(const Step& step, const KernelRequest& request) {
  if (step.kind != Step::Kind::load || !request.inputs[step.args[0]].constant) return nullptr;
  return &request.inputs[step.args[0]];
}

/// Views the operand as `shape`. Its lines run along the axis `inner`.
std::optional<AttentionCall::Matrices> matrices_of(const Operand& operand, size_t buffer, const Shape& shape,
                                                   size_t inner) {
  const int64_t vector = vector_alignment / size_of(operand.dtype);
  if (operand.count() != element_count(shape) || alignment_of(operand) < vector_alignment ||
      shape[inner] % vector != 0)
    return std::nullopt;
  std::optional<Strides> strides = strides_in(operand, shape);
  if (!strides || (*strides)[inner] != 1) return std::nullopt;
  int64_t reach = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (axis != inner && ((*strides)[axis] <= 0 || (*strides)[axis] % vector != 0)) return std::nullopt;
    reach = std::max(reach, shape[axis] * (*strides)[axis]);
  }
  if (reach > INT32_MAX) return std::nullopt;
  // A library may look at the stride of an axis of size 1.
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) (*strides)[axis] = reach;
  }
  return AttentionCall::Matrices{buffer, shape, *strides};
}

/// Returns a constant's strides over the queries and the keys, if every head of every batch has the same.
std::optional<std::pair<int64_t, int64_t>> shared_by_heads(const Operand& operand, const Shape& scores) {
  const std::optional<Strides> strides = operand.constant ? strides_in(operand, scores) : std::nullopt;
  if (!strides || (scores[0] > 1 && (*strides)[0] != 0) || (scores[1] > 1 && (*strides)[1] != 0))
    return std::nullopt;
  return std::pair((*strides)[2], (*strides)[3]);
}

/// Names a mask. `shows_up_to` tells whether each query i sees just the keys up to i plus its argument.
std::optional<AttentionCall::Mask> form_of(const Shape& scores, const auto& shows_up_to) {
  if (shows_up_to(scores[3])) return AttentionCall::Mask::none;
  if (scores[2] > scores[3]) return std::nullopt;
  if (shows_up_to(0)) return AttentionCall::Mask::causal;
  if (shows_up_to(scores[3] - scores[2])) return AttentionCall::Mask::after_cache;
  return std::nullopt;
}

/// The mask holds `shows` for a key that counts.
std::optional<AttentionCall::Mask> stored_form(const Operand& mask, bool shows, const Shape& scores) {
  const auto strides = shared_by_heads(mask, scores);
  if (!strides) return std::nullopt;
  const std::byte* const first = mask.constant.data() + mask.offset;
  return form_of(scores, [&](int64_t lead) {
    for (int64_t query = 0; query < scores[2]; ++query) {
      for (int64_t key = 0; key < scores[3]; ++key) {
        const bool is_set = first[query * strides->first + key * strides->second] != std::byte{0};
        if ((is_set == shows) != (key <= query + lead)) return false;
      }
    }
    return true;
  });
}

/// A mask that is too large to fold stays a comparison of each key's position with each query's limit.
std::optional<AttentionCall::Mask> compared_form(const KernelRequest& request, const Shape& scores) {
  const std::vector<KeyLimit> masks = key_limits(std::get<Attention>(request.primitive), request.inputs);
  if (masks.size() != 1 || !masks[0].shows_below) return std::nullopt;
  const Operand& positions = request.inputs[masks[0].positions];
  const Operand& limits = request.inputs[masks[0].limits];
  const auto by_key = shared_by_heads(positions, scores);
  const auto by_query = shared_by_heads(limits, scores);
  if (!by_key || !by_query) return std::nullopt;
  for (int64_t key = 0; key < scores[3]; ++key) {
    if (positions.constant.double_at(positions.offset + key * by_key->second) != static_cast<double>(key))
      return std::nullopt;
  }
  return form_of(scores, [&](int64_t lead) {
    for (int64_t query = 0; query < scores[2]; ++query) {
      const double end =
          limits.constant.double_at(limits.offset + query * by_query->first) + (masks[0].shows_equal ? 1 : 0);
      if (std::min(end, static_cast<double>(scores[3])) !=
          static_cast<double>(std::min(query + lead + 1, scores[3])))
        return false;
    }
    return true;
  });
}

/// Fills in the call's mask and scale. Returns false if the scores have other steps.
bool take_steps(const Fused& scores, const KernelRequest& request, AttentionCall& call) {
  const Step* step = &scores.steps[scores.results[0].step];
  const auto applies = [&](Function function) {
    return step->kind == Step::Kind::apply && step->function == function;
  };
  const auto argument = [&](int k) -> const Step& { return scores.steps[step->args[k]]; };
  if (applies(Function::select)) {
    const bool shows = number_loaded_by(argument(2), request.inputs) == -INFINITY;
    if (!shows && number_loaded_by(argument(1), request.inputs) != -INFINITY) return false;
    const Shape& queries = call.queries.shape;
    const Shape space = {queries[0], queries[1], queries[2], call.keys.shape[3]};
    const Operand* mask = constant_loaded_by(argument(0), request);
    const auto form = mask != nullptr ? stored_form(*mask, shows, space) : compared_form(request, space);
    if (!form) return false;
    call.mask = *form;
    step = &argument(shows ? 1 : 2);
  }
  if (applies(Function::mul) || applies(Function::div)) {
    const int head = applies(Function::mul) && argument(1).kind == Step::Kind::head ? 1 : 0;
    const double number = number_loaded_by(argument(1 - head), request.inputs);
    call.scale = static_cast<float>(applies(Function::mul) ? number : 1 / number);
    step = &argument(head);
  }
  return step->kind == Step::Kind::head && std::isnormal(call.scale) && call.scale > 0;
}

}  // namespace

std::optional<AttentionCall> as_attention_call(const KernelRequest& request) {
  const auto& attention = std::get<Attention>(request.primitive);
  const DType dtype = request.inputs[0].dtype;
  if (!attention.weights || attention.weights->inputs != 0 ||
      !only_rounds_to(*attention.weights->cluster, dtype) || attention.mix.inputs != 1 ||
      !only_rounds_to(*attention.mix.cluster, dtype)) {
    return std::nullopt;
  }
  const Operand& result = request.outputs[0];
  const Shape& left = request.inputs[0].shape;
  const int64_t rows = left.end()[-2];
  const int64_t length = request.inputs[1].shape.back();
  const int64_t features = request.inputs.back().shape.back();
  // Query heads that share a key head are more rows of one matrix. The result may still show them apart.
  const int64_t queries =
      result.shape.size() > 1 && result.shape.back() == features ? result.shape.end()[-2] : rows;
  if (rows % queries != 0 || length < 2 || left.back() == 0) return std::nullopt;
  const int64_t key_heads = left.size() > 2 ? left.end()[-3] : 1;
  const int64_t heads = key_heads * (rows / queries);
  const int64_t batch = result.count() / heads / queries / features;
  const size_t inputs = request.inputs.size();
  const auto q = matrices_of(request.inputs[0], 0, {batch, heads, queries, left.back()}, 3);
  const auto k = matrices_of(request.inputs[1], 1, {batch, key_heads, left.back(), length}, 2);
  const auto v = matrices_of(request.inputs.back(), inputs - 1, {batch, key_heads, length, features}, 3);
  const auto o = matrices_of(result, inputs, {batch, heads, queries, features}, 3);
  if (!q || !k || !v || !o) return std::nullopt;
  AttentionCall call{dtype, *q, *k, *v, *o};
  return take_steps(*attention.scores.cluster, request, call) ? std::optional(call) : std::nullopt;
}

std::string_view suffix_of(AttentionCall::Mask mask) {
  constexpr std::array suffixes = {"", ", causal", ", causal after a cache"};
  return suffixes[static_cast<size_t>(mask)];
}

}  // namespace graphrun::cuda
