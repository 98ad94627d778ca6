#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include "core/ir/clusters.h"
#include "devices/cpu/tiles/step_pairs.h"
#include "devices/cpu/tiles/tile_program.h"

namespace graphrun::cpu {
namespace {

/// A register has this many bytes, so that a handful of them fill about half of a first-level cache.
constexpr int64_t register_limit = 4096;

int64_t widest_element(const Fused& fused) {
  int64_t widest = 1;
  for (const Step& step : fused.steps) {
    widest = std::max(widest, size_of(is_half(step.dtype) ? DType::float32 : step.dtype));
  }
  return widest;
}

/// Returns how many times larger the registers may be, since the cluster needs few or none.
int64_t enlargement(const Fused& fused, const Traversal& traversal) {
  if (fused.tail && traversal.split.inner != 1) return 1;
  const auto needs_register = [&](const Step& step) {
    if (step.kind != Step::Kind::load) return true;
    const Walk& walk = traversal.walks[step.args[0]];
    return !walk.dense() && walk.period() != 1;
  };
  const int64_t count = std::ranges::count_if(fused.steps, needs_register);
  return count == 0 ? 8 : count <= 4 ? 2 : 1;
}

class TileCompiler {
 public:
  TileCompiler(const Fused& fused, const KernelRequest& request, const Traversal& traversal)
      : fused_(fused),
        request_(request),
        walks_(traversal.walks),
        enlargement_(enlargement(fused, traversal)),
        values_(fused.steps.size(), -1) {}

  TileProgram compile() && {
    const int64_t widest = widest_element(fused_);
    const int64_t capacity = register_limit * enlargement_ / widest;
    std::vector<bool> absorbed = absorbed_steps();
    find_quantizers(absorbed);
    pairs_ = find_pairs(fused_, absorbed);
    emit_invariants(capacity);
    for (int step = 0; step < std::ssize(values_); ++step) {
      if (values_[step] >= 0 || absorbed[step]) continue;
      values_[step] = quantizers_.contains(step) ? emit_quantizer(step)
                      : pairs_.contains(step)    ? emit_pair(step)
                                                 : emit_step(fused_.steps[step]);
    }
    emit_results();
    const int64_t count = product(fused_.space).size();
    program_.tile = count <= capacity && program_.row == 0
                        ? round_up(std::max<int64_t>(count, 1), program_.period)
                        : choose_tile(capacity);
    allocate_registers(round_up(program_.tile * widest, buffer_alignment));
    return std::move(program_);
  }

 private:
  Instruction& at(int value) { return program_.instructions[value]; }

  template <typename Kind>
  Kind* operation(int value) {
    return std::get_if<Kind>(&at(value).operation);
  }

  int emit(Instruction instruction, int cost = 1) {
    program_.cost += cost;
    instruction.element_size = size_of(instruction.dtype);
    program_.instructions.push_back(std::move(instruction));
    return static_cast<int>(program_.instructions.size()) - 1;
  }

  /// Returns, for each step, whether something other than a MapLoop reads it.
  std::vector<bool> needed_in_full() const {
    std::vector<bool> needed(fused_.steps.size());
    for (const Fused::Result& result : fused_.results) needed[result.step] = true;
    for (const Step& step : fused_.steps) {
      if (step.kind == Step::Kind::lookup) needed[step.args[1]] = true;
    }
    for (const auto& [last, quantizer] : quantizers_) needed[quantizer.source] = true;
    return needed;
  }

  void emit_invariants(int64_t capacity) {
    const std::vector<bool> in_full = needed_in_full();
    for (size_t index = 0; index < values_.size(); ++index) {
      const Step& step = fused_.steps[index];
      if (step.kind != Step::Kind::load) continue;
      const std::optional<int64_t> period = walks_[step.args[0]].period();
      if (!period || std::lcm(program_.period, *period) > capacity) continue;
      program_.period = std::lcm(program_.period, *period);
      values_[index] = emit_step(step);
      operation<Instruction::Load>(values_[index])->repeated =
          repeat_length % *period == 0 && !in_full[index];
    }
    program_.periodic = program_.instructions.size();
    program_.row = fused_.tail ? 0 : common_row();
    for (size_t index = 0; index < values_.size() && program_.row != 0; ++index) {
      const Step& step = fused_.steps[index];
      if (step.kind != Step::Kind::load || values_[index] >= 0 || in_full[index]) continue;
      const auto [length, stride] = walks_[step.args[0]].columns();
      if (stride != 0 || length % program_.row != 0) continue;
      values_[index] = emit_step(step);
      operation<Instruction::Load>(values_[index])->repeated = true;
    }
    program_.invariants = program_.instructions.size();
    program_.cost = 0;
  }

  /// Returns a length that divides all the long rows of the operands that are not dense, or 0 if it is short.
  int64_t common_row() const {
    const int64_t shortest = register_limit / widest_element(fused_) / 4;
    int64_t row = 0;
    for (size_t index = 0; index < values_.size(); ++index) {
      if (fused_.steps[index].kind != Step::Kind::load || values_[index] >= 0) continue;
      const Walk& walk = walks_[fused_.steps[index].args[0]];
      const auto [length, stride] = walk.columns();
      if (!walk.dense() && length >= shortest && (stride == 0 || stride == 1)) row = std::gcd(row, length);
    }
    return row >= shortest && row % program_.period == 0 ? row : 0;
  }

  bool is_repeated(int value) {
    const auto* load = operation<Instruction::Load>(value);
    return load != nullptr && load->repeated;
  }

  int emit_loop(MapLoop loop, DType dtype, int arity, std::array<int, 3> args, OriginId origin, int cost) {
    unsigned repeated = 0;
    for (int k = 0; k < arity; ++k) repeated |= is_repeated(args[k]) ? 1U << k : 0;
    return emit({Instruction::Apply{loop, repeated}, dtype, arity, args, origin}, cost);
  }

  int emit_pair(int last) {
    const StepPair& pair = pairs_.at(last);
    std::array<int, 3> args{};
    std::ranges::transform(pair.args, args.begin(), [&](int step) { return values_[step]; });
    return emit_loop(pair.loop, DType::float32, 3, args, fused_.steps[last].origin, 2);
  }

  int emit_apply(Function function, DType dtype, std::array<int, 3> args, OriginId origin) {
    const int arity = info(function).arity;
    const DType argument = at(args[arity - 1]).dtype;
    const MapLoop loop = map_loop(function, argument, dtype);
    if (loop == nullptr) return emit_through_float(function, dtype, args, origin);
    return emit_loop(loop, dtype, arity, args, origin, info(function).cost);
  }

  int emit_through_float(Function function, DType dtype, std::array<int, 3> args, OriginId origin) {
    for (int k = 0; k < info(function).arity; ++k) {
      args[k] = emit_apply(Function::cast, DType::float32, {args[k]}, origin);
    }
    if (function == Function::cast || !is_half(dtype)) return emit_apply(function, dtype, args, origin);
    return emit_apply(Function::cast, dtype, {emit_apply(function, DType::float32, args, origin)}, origin);
  }

  /// Returns the step x if the look-up is table[x & (size - 1)]. Such a look-up needs no bounds check, and
  /// does the masking itself.
  std::optional<int> masked_index(const Step& lookup) const {
    const Step& index = fused_.steps[lookup.args[1]];
    const int64_t size = request_.inputs[lookup.args[0]].count();
    if (index.kind != Step::Kind::apply || index.function != Function::bit_and ||
        index.dtype != DType::int32 || size_of(lookup.dtype) != 4 ||
        !std::has_single_bit(static_cast<uint64_t>(size)))
      return std::nullopt;
    for (const int k : {0, 1}) {
      const Step& mask = fused_.steps[index.args[k]];
      if (mask.kind != Step::Kind::load || fused_.steps[index.args[1 - k]].kind == Step::Kind::load) continue;
      const Operand& operand = request_.inputs[mask.args[0]];
      if (operand.constant && operand.constant.count() == 1 &&
          operand.constant.values<int32_t>()[0] == size - 1)
        return index.args[1 - k];
    }
    return std::nullopt;
  }

  /// Marks the steps that only a masked look-up reads.
  std::vector<bool> absorbed_steps() const {
    std::vector<bool> absorbed(fused_.steps.size());
    for (const Step& step : fused_.steps) {
      if (step.kind == Step::Kind::lookup && masked_index(step)) absorbed[step.args[1]] = true;
    }
    for (const Step& step : fused_.steps) {
      if (step.kind == Step::Kind::lookup && !masked_index(step)) absorbed[step.args[1]] = false;
      for (int k = 0; step.kind == Step::Kind::apply && k < info(step.function).arity; ++k)
        absorbed[step.args[k]] = false;
    }
    for (const Fused::Result& result : fused_.results) absorbed[result.step] = false;
    return absorbed;
  }

  /// Finds the runs of steps that quantise a value, and marks all but the last step of each as absorbed.
  void find_quantizers(std::vector<bool>& absorbed) {
    if (std::ranges::none_of(fused_.steps, [](const Step& step) { return byte_types.contains(step.dtype); }))
      return;
    for (int source = 0; source < std::ssize(fused_.steps); ++source) {
      StepChain chain(fused_, request_.inputs, source);
      const std::optional<QuantizerSteps> steps = absorbed[source] ? std::nullopt : chain.take_quantizer();
      if (!steps) continue;
      std::vector run = {*only_user(fused_, source)};
      while (run.back() != chain.step()) run.push_back(*only_user(fused_, run.back()));
      // A step in between might store a result over an input that the run has yet to read.
      const auto span = std::span(fused_.steps).first(run.back() + 1).subspan(run.front());
      if (std::ranges::count(span, Step::Kind::load, &Step::kind) + run.size() != span.size()) continue;
      for (const int step : run) absorbed[step] = step != run.back();
      quantizers_.emplace(run.back(), QuantizerRun{source, *steps});
    }
  }

  int emit_quantizer(int last) {
    const QuantizerRun& run = quantizers_.at(last);
    const Step& step = fused_.steps[last];
    return emit({Instruction::Quantize{quantize_loops(), run.steps},
                 step.dtype,
                 1,
                 {values_[run.source]},
                 step.origin},
                quantize_cost);
  }

  int emit_lookup(const Step& step) {
    const std::optional<int> masked = masked_index(step);
    const int indices = values_[masked.value_or(step.args[1])];
    const int64_t size = request_.inputs[step.args[0]].count();
    const LookupLoop loop =
        masked ? masked_lookup_loop(size) : lookup_loop(step.dtype, at(indices).dtype, size);
    const Instruction::Lookup lookup{loop, step.args[0], size};
    return emit({lookup, step.dtype, 1, {indices}, step.origin}, lookup_cost);
  }

  int emit_gather(const Step& step) {
    const AxisSplit split(request_.inputs[step.args[0]].shape, step.args[2]);
    const Operand& indices = request_.inputs[step.args[1]];
    const Instruction::GatherRows gather{lookup_loop(step.dtype, indices.dtype, split.length),
                                         row_lookup_loop(indices.dtype, split.inner * size_of(step.dtype)),
                                         copy_loop(step.dtype),
                                         step.args[0],
                                         step.args[1],
                                         split,
                                         indices.count(),
                                         indices.dtype};
    return emit({.operation = gather, .dtype = step.dtype, .origin = step.origin},
                split.inner == 1 ? lookup_cost : 1);
  }

  int emit_step(const Step& step) {
    std::array<int, 3> args{};
    switch (step.kind) {
      case Step::Kind::load:
        return emit(
            {Instruction::Load{step.args[0], walks_[step.args[0]], copy_loop(step.dtype)}, step.dtype});
      case Step::Kind::position: return emit({Instruction::Position{}, step.dtype});
      case Step::Kind::lookup: return emit_lookup(step);
      case Step::Kind::gather: return emit_gather(step);
      case Step::Kind::apply:
        for (int k = 0; k < info(step.function).arity; ++k) args[k] = values_[step.args[k]];
        return emit_apply(step.function, step.dtype, args, step.origin);
      case Step::Kind::head: break;
    }
    GRAPHRUN_UNREACHABLE();
  }

  void emit_results() {
    for (size_t k = 0; k < fused_.results.size() - (fused_.tail ? 1 : 0); ++k) {
      const int value = values_[fused_.results[k].step];
      const auto buffer = static_cast<int>(request_.inputs.size() + k);
      const DType dtype = at(value).dtype;
      if (walks_[buffer].dense() && at(value).output < 0 && operation<Instruction::Load>(value) == nullptr) {
        at(value).output = buffer;
      } else {
        emit({Instruction::Store{buffer, walks_[buffer], copy_loop(dtype)}, dtype, 1, {value}});
      }
    }
    if (fused_.tail) program_.tail = values_[fused_.results.back().step];
  }

  /// Prefers a tile that divides a long row, which then needs no copying, and next a tile of whole vectors.
  int64_t choose_tile(int64_t capacity) {
    const int64_t period = program_.period;
    const int64_t blocks = std::lcm(period, repeat_length);
    const int64_t unit = blocks <= capacity ? blocks : period;
    const int64_t most = capacity / unit * unit;
    if (program_.row != 0) return round_up(ceil_div(program_.row, ceil_div(program_.row, most)), unit);
    for (auto value = static_cast<int>(program_.invariants); value < std::ssize(program_.instructions);
         ++value) {
      const auto* load = operation<Instruction::Load>(value);
      if (load == nullptr || load->walk.dense() || load->walk.columns().stride != 1) continue;
      for (int64_t tile = capacity / period * period; tile >= capacity / 2; tile -= period) {
        if (load->walk.columns().size % tile == 0) return tile;
      }
    }
    return most;
  }

  /// Returns the bytes that a value's register needs: none if the value always lies in a buffer.
  int64_t bytes_for(int value, int64_t register_bytes) {
    if (at(value).output >= 0 || operation<Instruction::Store>(value) != nullptr) return 0;
    const auto* load = operation<Instruction::Load>(value);
    if (is_repeated(value)) return repeat_length * size_of(at(value).dtype);
    return load != nullptr && load->walk.dense() ? 0 : register_bytes;
  }

  /// Returns the last instruction that reads each value, or the end for a value that must outlive a tile.
  std::vector<int> last_uses() {
    const auto count = static_cast<int>(program_.instructions.size());
    std::vector<int> last(count, count);
    for (int value = 0; value < count; ++value) {
      for (int k = 0; k < at(value).arity; ++k) last[at(value).args[k]] = value;
    }
    std::fill_n(last.begin(), program_.invariants, count);
    if (fused_.tail) last[program_.tail] = count;
    return last;
  }

  void allocate_registers(int64_t register_bytes) {
    std::vector<int> last = last_uses();
    std::vector<int64_t> spare;
    int64_t end = round_up(std::ssize(last) * int64_t{sizeof(std::byte*)}, buffer_alignment);
    for (int value = 0; value < std::ssize(last); ++value) {
      const auto release_args = [&](bool same_size) {
        for (const int arg : std::span(at(value).args).first(at(value).arity)) {
          if (last[arg] != value || (at(arg).element_size == at(value).element_size) != same_size) continue;
          if (bytes_for(arg, register_bytes) != 0) spare.push_back(at(arg).offset);
          last[arg] = -1;
        }
      };
      // A loop may write over an argument only element for element.
      release_args(true);
      if (const int64_t bytes = bytes_for(value, register_bytes); bytes != 0 && !spare.empty()) {
        at(value).offset = spare.back();
        spare.pop_back();
      } else {
        at(value).offset = std::exchange(end, end + bytes);
      }
      release_args(false);
    }
    program_.lane_bytes = end;
  }

  struct QuantizerRun {
    int source;
    QuantizerSteps steps;
  };

  static constexpr int lookup_cost = 8;
  static constexpr int quantize_cost = 6;

  const Fused& fused_;
  const KernelRequest& request_;
  const std::vector<Walk>& walks_;
  int64_t enlargement_;
  std::vector<int> values_;                 ///< The instruction that computes each step.
  std::map<int, QuantizerRun> quantizers_;  ///< The key is the run's last step.
  std::map<int, StepPair> pairs_;
  TileProgram program_;
};

}  // namespace

TileProgram compile_tiles(const Fused& fused, const KernelRequest& request, const Traversal& traversal) {
  return TileCompiler(fused, request, traversal).compile();
}

}  // namespace graphrun::cpu
