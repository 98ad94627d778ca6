#include <algorithm>
#include <numeric>

#include "core/base/overloaded.h"
#include "core/ir/node_error.h"
#include "core/ir/scalar_math.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/tiles/tile_program.h"

namespace graphrun::cpu {
namespace {

struct Tile {
  int64_t start;
  int64_t count;
  int64_t element_size;
};

const std::byte* copy_in(const Instruction::Load& load, const std::byte* buffer, Tile tile, std::byte* out) {
  const Walk& walk = load.walk;
  walk.for_each_rectangle(
      tile.start, tile.count, [&](int64_t offset, int64_t done, int64_t rows, int64_t columns) {
        load.copy({buffer + offset * tile.element_size, walk.rows().stride, walk.columns().stride},
                  {out + done * tile.element_size, columns, 1}, rows, columns);
      });
  return out;
}

const std::byte* fetch(const Instruction::Load& load, const std::byte* buffer, Tile tile, std::byte* out) {
  if (load.walk.dense()) return buffer + tile.start * tile.element_size;
  if (load.repeated) tile.count = std::min(tile.count, repeat_length);
  const auto [length, stride] = load.walk.columns();
  if (stride != 1 || tile.start % length + tile.count > length) return copy_in(load, buffer, tile, out);
  return buffer + load.walk.offset_of(tile.start) * tile.element_size;
}

void copy_out(const Instruction::Store& store, const std::byte* values, Tile tile, std::byte* buffer) {
  const Walk& walk = store.walk;
  walk.for_each_rectangle(
      tile.start, tile.count, [&](int64_t offset, int64_t done, int64_t rows, int64_t columns) {
        store.copy({values + done * tile.element_size, columns, 1},
                   {buffer + offset * tile.element_size, walk.rows().stride, walk.columns().stride}, rows,
                   columns);
      });
}

void gather_rows(const Instruction::GatherRows& gather, std::byte* const* buffers, Tile tile,
                 std::byte* out) {
  const AxisSplit& split = gather.split;
  const int64_t row_bytes = split.inner * tile.element_size;
  std::byte* indices = buffers[gather.indices];
  int64_t column = tile.start % split.inner;
  int64_t k = tile.start / split.inner % gather.index_count;
  const std::byte* table =
      buffers[gather.data] + tile.start / split.inner / gather.index_count * split.length * row_bytes;
  for (int64_t left = tile.count; left > 0; column = 0) {
    const int64_t count = std::min(left, split.inner == 1 ? gather.index_count - k : split.inner - column);
    if (split.inner == 1) {
      gather.loop(table, split.length, indices + k * size_of(gather.index_type), out, count);
      k += count;
    } else {
      const int64_t index =
          gather.index_type == DType::int32 ? as<int32_t>(indices)[k] : as<int64_t>(indices)[k];
      const std::byte* row = table + scalar::checked_index(index, split.length) * row_bytes;
      std::copy_n(row + column * tile.element_size, count * tile.element_size, out);
      ++k;
    }
    out += count * tile.element_size;
    left -= count;
    if (k == gather.index_count) {
      k = 0;
      table += split.length * row_bytes;
    }
  }
}

}  // namespace

void TileRunner::load_invariants(int64_t phase) {
  for (size_t index = 0; index < program_.invariants; ++index) {
    const Instruction& instruction = program_.instructions[index];
    const auto& load = std::get<Instruction::Load>(instruction.operation);
    const Tile tile{phase, load.repeated ? std::min(repeat_length, program_.tile) : program_.tile,
                    size_of(instruction.dtype)};
    values()[index] = copy_in(load, buffers_[load.buffer], tile, scratch_ + instruction.offset);
  }
  phase_ = phase;
}

inline const std::byte* TileRunner::execute(const Instruction& instruction, int64_t start,
                                            int64_t count) const {
  const Tile tile{start, count, size_of(instruction.dtype)};
  std::byte* out = instruction.output < 0 ? scratch_ + instruction.offset
                                          : buffers_[instruction.output] + start * tile.element_size;
  const auto arg = [&](size_t k) { return values()[instruction.args[k]]; };
  const std::byte* value = out;
  match(
      instruction.operation,
      [&](const Instruction::Load& load) { value = fetch(load, buffers_[load.buffer], tile, out); },
      [&](const Instruction::Store& store) { copy_out(store, arg(0), tile, buffers_[store.buffer]); },
      [&](const Instruction::Position&) { std::iota(as<int64_t>(out), as<int64_t>(out) + count, start); },
      [&](const Instruction::Apply& apply) {
        apply.loop(arg(0), arg(1), arg(2), out, count, apply.repeated);
      },
      [&](const Instruction::Quantize& quantize) {
        quantize.loops.quantize(quantize.steps.with_inputs(buffers_), reinterpret_cast<const float*>(arg(0)),
                                as<uint8_t>(out), count);
      },
      [&](const Instruction::Lookup& lookup) {
        lookup.loop(buffers_[lookup.table], lookup.table_size, arg(0), out, count);
      },
      [&](const Instruction::GatherRows& gather) { gather_rows(gather, buffers_, tile, out); });
  return value;
}

const std::byte* TileRunner::run(int64_t start, int64_t count) {
  if (const int64_t phase = start % program_.period; phase != phase_) load_invariants(phase);
  const std::span<const Instruction> instructions = program_.instructions;
  size_t index = program_.invariants;
  try {
    for (; index < instructions.size(); ++index) values()[index] = execute(instructions[index], start, count);
  } catch (const Error& error) {
    throw NodeError(instructions[index].origin, error.what());
  }
  return values()[program_.tail];
}

}  // namespace graphrun::cpu
