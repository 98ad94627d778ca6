#include "devices/cpu/tiles/step_pairs.h"

#include <algorithm>

#include "core/ir/clusters.h"

namespace graphrun::cpu {
namespace {

/// A comparison and a selection by it have three arguments together, if one of the choices is also compared.
StepPair as_choice(const Step& test, const Step& select) {
  const auto is_compared = [&](int step) { return step == test.args[0] || step == test.args[1]; };
  const std::array args = {test.args[0], test.args[1], select.args[is_compared(select.args[1]) ? 2 : 1]};
  const auto number = [&](int step) {
    return static_cast<int>(std::ranges::find(args, step) - args.begin());
  };
  if (!is_compared(select.args[1]) && !is_compared(select.args[2])) return {};
  return {choice_loop(test.function, number(select.args[1]), number(select.args[2])), args};
}

}  // namespace

std::map<int, StepPair> find_pairs(const Fused& fused, std::vector<bool>& absorbed) {
  std::map<int, StepPair> pairs;
  const auto is_open = [&](int index) {
    const Step& step = fused.steps[index];
    return step.kind == Step::Kind::apply && !absorbed[index] && !pairs.contains(index);
  };
  // A result in between might be stored over an input that the earlier step has yet to read.
  const auto can_wait = [&](int index, int user, int last) {
    const auto is_between = [&](const Fused::Result& result) {
      return result.step > index && result.step < last;
    };
    return is_open(index) && only_user(fused, index) == user &&
           std::ranges::none_of(fused.results, is_between);
  };
  for (int index = 0; index < std::ssize(fused.steps); ++index) {
    const Step& second = fused.steps[index];
    if (second.dtype != DType::float32 || !is_open(index)) continue;
    if (second.function == Function::select && can_wait(second.args[0], index, index)) {
      if (const StepPair pair = as_choice(fused.steps[second.args[0]], second); pair.loop != nullptr) {
        absorbed[second.args[0]] = true;
        pairs.emplace(index, pair);
      }
      continue;
    }
    const bool commutes = second.function == Function::add || second.function == Function::mul;
    for (int k = 0; k < (commutes ? 2 : 1) && is_open(index); ++k) {
      const int inner = second.args[k];
      const Step& first = fused.steps[inner];
      StepPair pair{pair_loop(first.function, second.function, DType::float32),
                    {first.args[0], first.args[1], second.args[1 - k]}};
      if (pair.loop == nullptr || !can_wait(inner, index, index)) continue;
      absorbed[inner] = true;
      const Step& source = fused.steps[first.args[0]];
      if (source.function == Function::cast && can_wait(first.args[0], inner, index)) {
        const DType bytes = fused.steps[source.args[0]].dtype;
        if (const MapLoop loop = pair_loop(first.function, second.function, bytes)) {
          absorbed[first.args[0]] = true;
          pair = {loop, {source.args[0], pair.args[1], pair.args[2]}};
        }
      }
      pairs.emplace(index, pair);
    }
  }
  return pairs;
}

}  // namespace graphrun::cpu
