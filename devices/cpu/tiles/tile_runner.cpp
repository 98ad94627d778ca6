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
  walk.for_each_rectangle(tile.start, tile.count, [&](const Walk::Rectangle& part) {
    load.copy({buffer + part.offset * tile.element_size, part.row_stride, walk.columns().stride},
              {out + part.done * tile.element_size, part.pitch, 1}, part.rows, part.columns);
  });
  return out;
}

const std::byte* fetch(const Instruction::Load& load, const std::byte* buffer, Tile tile, std::byte* out) {
  const auto [length, stride] = load.walk.columns();
  if (stride != 1 || tile.start % length + tile.count > length) return copy_in(load, buffer, tile, out);
  return buffer + load.walk.offset_of(tile.start) * tile.element_size;
}

void copy_out(const Instruction::Store& store, const std::byte* values, Tile tile, std::byte* buffer) {
  const Walk& walk = store.walk;
  walk.for_each_rectangle(tile.start, tile.count, [&](const Walk::Rectangle& part) {
    store.copy({values + part.done * tile.element_size, part.pitch, 1},
               {buffer + part.offset * tile.element_size, part.row_stride, walk.columns().stride}, part.rows,
               part.columns);
  });
}

/// Returns the offset in bytes of the row that index `k` names.
int64_t row_offset(const Instruction::GatherRows& gather, std::byte* indices, int64_t k, int64_t row_bytes) {
  const int64_t index = gather.index_type == DType::int32 ? as<int32_t>(indices)[k] : as<int64_t>(indices)[k];
  return scalar::checked_index(index, gather.split.length) * row_bytes;
}

/// Copies the tile to `first`, and returns that; or if `may_point` and the tile lies in one row, its place
/// there.
const std::byte* gather_rows(const Instruction::GatherRows& gather, std::byte* const* buffers, Tile tile,
                             std::byte* const first, bool may_point) {
  constexpr int64_t few_indices = 12;
  constexpr int64_t many_blocks = 8;
  std::byte* out = first;
  const AxisSplit& split = gather.split;
  const int64_t row_bytes = split.inner * tile.element_size;
  const int64_t per_block = gather.index_count * split.inner;
  std::byte* indices = buffers[gather.indices];
  int64_t column = tile.start % split.inner;
  int64_t k = tile.start / split.inner % gather.index_count;
  const std::byte* table =
      buffers[gather.data] + tile.start / split.inner / gather.index_count * split.length * row_bytes;
  for (int64_t left = tile.count; left > 0; column = 0) {
    // If each block of the data gives only a few rows, each index is copied from many blocks at once.
    if (gather.index_count <= few_indices && k == 0 && column == 0 && left >= many_blocks * per_block) {
      const int64_t blocks = left / per_block;
      for (int64_t each = 0; each < gather.index_count; ++each) {
        gather.copy({table + row_offset(gather, indices, each, row_bytes), split.length * split.inner, 1},
                    {out + (each * row_bytes), per_block, 1}, blocks, split.inner);
      }
      table += blocks * split.length * row_bytes;
      out += blocks * per_block * tile.element_size;
      left -= blocks * per_block;
      continue;
    }
    const int64_t rows = column == 0 ? std::min(left / split.inner, gather.index_count - k) : 0;
    int64_t count = rows * split.inner;
    const std::byte* next = indices + (k * size_of(gather.index_type));
    if (split.inner == 1) {
      gather.loop(table, split.length, next, out, rows);
      k += rows;
    } else if (rows > 1) {
      gather.row_loop(table, split.length, next, out, rows, row_bytes);
      k += rows;
    } else {
      count = std::min(left, split.inner - column);
      const std::byte* row = table + row_offset(gather, indices, k, row_bytes);
      if (may_point && count == tile.count) return row + column * tile.element_size;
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
  return first;
}

}  // namespace

void TileRunner::load_periodic(int64_t phase) {
  for (size_t index = 0; index < program_.periodic; ++index) {
    const Instruction& instruction = program_.instructions[index];
    const auto& load = std::get<Instruction::Load>(instruction.operation);
    const Tile tile{phase, load.repeated ? std::min(repeat_length, program_.tile) : program_.tile,
                    instruction.element_size};
    values()[index] = copy_in(load, buffers_[load.buffer], tile, scratch_ + instruction.offset);
  }
  phase_ = phase;
}

void TileRunner::load_row_numbers(int64_t row_start) {
  for (size_t index = program_.periodic; index < program_.invariants; ++index) {
    const Instruction& instruction = program_.instructions[index];
    const auto& load = std::get<Instruction::Load>(instruction.operation);
    const std::byte* number =
        buffers_[load.buffer] + load.walk.offset_of(row_start) * instruction.element_size;
    load.copy({number, 0, 0}, {scratch_ + instruction.offset, 0, 1}, 1, repeat_length);
    values()[index] = scratch_ + instruction.offset;
  }
  row_start_ = row_start;
}

const std::byte* TileRunner::execute(const Instruction& instruction, int64_t start, int64_t count,
                                     std::byte* out) const {
  const Tile tile{start, count, instruction.element_size};
  const auto arg = [&](size_t k) { return values()[instruction.args[k]]; };
  const std::byte* value = out;
  match(
      instruction.operation,
      [&](const Instruction::Load& load) { value = fetch(load, buffers_[load.buffer], tile, out); },
      [&](const Instruction::Store& store) { copy_out(store, arg(0), tile, buffers_[store.buffer]); },
      [&](const Instruction::Position&) { std::iota(as<int64_t>(out), as<int64_t>(out) + count, start); },
      [&](const Instruction::Apply&) { GRAPHRUN_UNREACHABLE(); },
      [&](const Instruction::Quantize& quantize) {
        quantize.loops.quantize(quantize.steps.with_inputs(buffers_), reinterpret_cast<const float*>(arg(0)),
                                as<uint8_t>(out), count);
      },
      [&](const Instruction::Lookup& lookup) {
        lookup.loop(buffers_[lookup.table], lookup.table_size, arg(0), out, count);
      },
      [&](const Instruction::GatherRows& gather) {
        value = gather_rows(gather, buffers_, tile, out, instruction.output < 0);
      });
  return value;
}

const std::byte* TileRunner::run(int64_t start, int64_t count) {
  if (const int64_t phase = program_.period == 1 ? 0 : start % program_.period; phase != phase_)
    load_periodic(phase);
  if (program_.row != 0 && (start < row_start_ || start >= row_start_ + program_.row))
    load_row_numbers(start - (start % program_.row));
  const std::span<const Instruction> instructions = program_.instructions;
  const std::byte** const values = this->values();
  size_t index = program_.invariants;
  try {
    // The two commonest instructions are spared the dispatch, which would take as long as a cheap loop.
    for (; index < instructions.size(); ++index) {
      const Instruction& instruction = instructions[index];
      const int64_t offset = start * instruction.element_size;
      std::byte* out =
          instruction.output < 0 ? scratch_ + instruction.offset : buffers_[instruction.output] + offset;
      const auto* load = std::get_if<Instruction::Load>(&instruction.operation);
      if (const auto* apply = std::get_if<Instruction::Apply>(&instruction.operation)) {
        const auto& [a, b, c] = instruction.args;
        apply->loop(values[a], values[b], values[c], out, count, apply->repeated);
        values[index] = out;
      } else if (load != nullptr && load->walk.dense()) {
        values[index] = buffers_[load->buffer] + offset;
      } else {
        values[index] = execute(instruction, start, count, out);
      }
    }
  } catch (const Error& error) {
    throw NodeError(instructions[index].origin, error.what());
  }
  return values[program_.tail];
}

}  // namespace graphrun::cpu
