#include "devices/cpu/products/gemm.h"

#include <fmt/format.h>

#include <algorithm>

namespace graphrun::cpu {
namespace {

/// Calls visit(number of terms visited, piece) for the pieces of the stretches that hold the terms [first,
/// first + count).
template <typename Visit>
void for_each_piece(std::span<const Stretch> stretches, int64_t stride, int64_t first, int64_t count,
                    const Visit& visit) {
  int64_t done = 0;
  for (const Stretch& stretch : stretches) {
    const int64_t skipped = std::min(first, stretch.length);
    const int64_t length = std::min(stretch.length - skipped, count - done);
    first -= skipped;
    if (length > 0) visit(done, Stretch{stretch.offset + skipped * stride, length});
    done += length;
    if (done == count) return;
  }
}

}  // namespace

Gemm::Gemm(int64_t columns, std::span<const Stretch> terms, int64_t stride) : columns_(columns) {
  // A narrow strip is slow, so all have nearly one width, in whole panels unless a panel is a strip.
  const int64_t unit = loop_.panel_width < strip_width ? loop_.panel_width : loop_.lanes;
  for (int64_t first = 0, left = ceil_div(columns, strip_width); left > 0; --left) {
    const int64_t count = std::min(round_up(ceil_div(columns - first, left), unit), columns - first);
    strips_.push_back({first, count, round_up(count, loop_.lanes)});
    first += count;
  }
  for (const Stretch& stretch : terms) depth_ += stretch.length;
  for (int64_t first = 0, left = ceil_div(depth_, loop_.most_depth); left > 0; --left) {
    Chunk& chunk = chunks_.emplace_back(Chunk{first, ceil_div(depth_ - first, left)});
    for_each_piece(terms, stride, first, chunk.depth,
                   [&](int64_t /*done*/, Stretch piece) { chunk.stretches.push_back(piece); });
    first += chunk.depth;
  }
}

void Gemm::allow_dots(int64_t stride, bool many_even_rows) {
  const std::vector<Stretch>& terms = chunks_[0].stretches;
  if (many_even_rows && std::max(columns_, depth_) <= DotLoops::few && terms.size() == 1 &&
      terms[0].offset == 0) {
    dots_ = dot_loops().across_rows;
    return;
  }
  // A tile's sums across lanes cost about as much as this many more vectors of terms.
  constexpr int64_t summing = 3;
  int64_t vectors = 0;
  for (const Chunk& chunk : chunks_) {
    vectors += summing;
    for (const Stretch& stretch : chunk.stretches) vectors += ceil_div(stretch.length, loop_.lanes);
  }
  if (stride == 1 && columns_ <= loop_.lanes / 2 && vectors * (columns_ + 1) < depth_)
    dots_ = dot_loops().along_terms;
}

std::string Gemm::form() const {
  return fmt::format("{}x{} by {}{}", depth_, columns_, loop_.lanes, takes_dots() ? ", by columns" : "");
}

void Gemm::pack_block(const RightFactor& b, int64_t strip, int64_t chunk, float* block) const {
  const Strip& where = strips_[strip];
  const int64_t depth = chunks_[chunk].depth;
  for (int64_t column = 0; column < where.columns; column += loop_.panel_width) {
    const int64_t columns = std::min(loop_.panel_width, where.columns - column);
    const int64_t width = round_up(columns, loop_.lanes);
    float* panel = block + column * depth;
    if (width != columns && !takes_dots() && b.plane.stride != 1) std::fill_n(panel, width * depth, 0.0F);
    for_each_piece(
        b.stretches, b.plane.row_stride, chunks_[chunk].first, depth, [&](int64_t done, Stretch piece) {
          Plane<const float> from = b.plane.at(0, where.first + column);
          from.data += piece.offset;
          if (takes_dots()) {
            return copy_(from.as<const std::byte>(), Plane<float>{panel + done, 1, depth}.as<std::byte>(),
                         piece.length, columns);
          }
          if (from.stride == 1)
            return loop_.pack(from.data, from.row_stride, panel + done * width, piece.length, columns);
          copy_(from.as<const std::byte>(), Plane<float>{panel + done * width, width, 1}.as<std::byte>(),
                piece.length, columns);
        });
  }
}

void Gemm::pack(const RightFactor& b, float* packed) const {
  for (int64_t strip = 0; strip < strip_count(); ++strip) {
    for (int64_t chunk = 0; chunk < chunk_count(); ++chunk)
      pack_block(b, strip, chunk, packed + block_offset(strip, chunk));
  }
}

void Gemm::run(const LeftRows& a, const float* b, int64_t b_stride, const Strip& strip, int64_t chunk,
               const Target& out, Prefetch ahead) const {
  (takes_dots() ? dots_ : loop_.run)({.a = a,
                                      .stretches = chunks_[chunk].stretches,
                                      .depth = chunks_[chunk].depth,
                                      .b = b,
                                      .b_stride = b_stride,
                                      .out = out.at(0, strip.first),
                                      .columns = strip.columns,
                                      .continues = chunk > 0,
                                      .finishes = chunk + 1 == chunk_count(),
                                      .ahead = ahead});
}

void Gemm::multiply(const LeftRows& a, const float* packed, int64_t strip, const Target& out,
                    Prefetch next) const {
  for (int64_t chunk = 0; chunk < chunk_count(); ++chunk) {
    const float* block = packed + block_offset(strip, chunk);
    run(a, block, 0, strips_[strip], chunk, out,
        chunk + 1 == chunk_count()
            ? next
            : Prefetch{block + block_count(strip, chunk), block_count(strip, chunk + 1)});
  }
}

void Gemm::multiply(const LeftRows& a, const RightFactor& b, int64_t strip, const Target& out,
                    float* scratch) const {
  for (int64_t chunk = 0; chunk < chunk_count(); ++chunk) {
    pack_block(b, strip, chunk, scratch);
    run(a, scratch, 0, strips_[strip], chunk, out, {});
  }
}

void Gemm::multiply_in_place(const LeftRows& a, Plane<const float> b, int64_t strip, int64_t end,
                             const Target& out) const {
  const int64_t first = strips_[strip].first;
  const int64_t columns = strips_[end - 1].first + strips_[end - 1].columns - first;
  for (int64_t chunk = 0; chunk < chunk_count(); ++chunk)
    run(a, b.at(chunks_[chunk].first, first).data, b.row_stride, {first, columns, columns}, chunk, out, {});
}

void Gemm::multiply(const LeftRows& a, const float* packed, const Target& out) const {
  for (int64_t strip = 0; strip < strip_count(); ++strip)
    multiply(a, packed, strip, out, strip + 1 < strip_count() ? start_of(packed, strip + 1) : Prefetch{});
}

}  // namespace graphrun::cpu
