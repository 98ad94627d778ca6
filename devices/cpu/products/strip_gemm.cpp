#include "devices/cpu/products/strip_gemm.h"

#include <fmt/format.h>

#include <algorithm>

namespace graphrun::cpu {
namespace {

/// An item of work needs at least this many rows to be worth its overhead.
constexpr int64_t slice_rows = 24;

/// Returns the most rows of the left factor that are multiplied by one strip before the next strip's turn.
int64_t most_band_rows(int64_t depth, bool packed) {
  constexpr int64_t band_bytes = 192 << 10;
  // Each band reads all of the right factor again, or even packs it again.
  if (!packed) return 1056;
  return std::clamp<int64_t>(band_bytes / (depth * int64_t{sizeof(float)}), 240, 528);
}

/// Returns how many right factors are packed: one, if all the GEMMs share it.
int64_t packed_matrices(const GemmLayout& layout) {
  return layout.matrices == 1 || layout.b_matrices.period() == 1 ? 1 : layout.matrices;
}

/// Far-apart rows compete for a few cache sets. Only packing cures that, and it pays only over many rows.
bool can_stay_in_place(const GemmLayout& layout, const Gemm& gemm) {
  return !gemm.takes_dots() && layout.b_stride == 1 && layout.columns % gemm.lanes() == 0 &&
         layout.b_terms.size() == 1 && layout.b_term_stride > 0 &&
         (layout.b_term_stride <= 2 * Gemm::strip_width || layout.rows < slice_rows ||
          gemm.depth() <= Block::shallow);
}

/// Such a product is limited by its stores, so it goes along whole rows and not down a strip.
bool is_shallow_and_wide(const GemmLayout& layout, const Gemm& gemm) {
  return gemm.depth() <= Block::shallow && gemm.strip_count() > 1 && can_stay_in_place(layout, gemm);
}

/// A constant is not packed if that would repeat what a broadcast shares.
bool is_worth_packing(const GemmLayout& layout, const Gemm& gemm, const Operand& b) {
  const int64_t matrices = packed_matrices(layout);
  return b.constant && !is_shallow_and_wide(layout, gemm) &&
         (matrices == 1 || matrices * gemm.depth() * layout.columns <= b.constant.count());
}

bool has_evenly_spaced_rows(const GemmLayout& layout) { return layout.a_rows.rows().size == 1; }

Gemm gemm_for(const GemmLayout& layout) {
  Gemm gemm(layout.columns, layout.a_terms, layout.a_stride);
  gemm.allow_dots(layout.a_stride, has_evenly_spaced_rows(layout) && layout.rows >= slice_rows);
  return gemm;
}

RightFactor right_factor(const GemmLayout& layout, const float* b, int64_t matrix) {
  return {{b + layout.b_matrices.offset_of(matrix), layout.b_term_stride, layout.b_stride}, layout.b_terms};
}

}  // namespace

Packed pack_weights(const GemmLayout& layout, const Gemm& gemm, const Operand& weights, int threads,
                    const Loader& loader) {
  const int64_t matrices = packed_matrices(layout);
  const std::string form = fmt::format("{} strips of {}", matrices, gemm.form());
  return loader.weights.get(weights, form, matrices * gemm.packed_count(), [&](float* packed) {
    const int64_t chunks = gemm.chunk_count();
    const int64_t strips = gemm.strip_count();
    const auto pack = [&](int64_t begin, int64_t end, int /*lane*/) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t chunk = block % chunks;
        const int64_t strip = block / chunks % strips;
        const int64_t matrix = block / chunks / strips;
        gemm.pack_block(right_factor(layout, floats_of(weights), matrix), strip, chunk,
                        packed + matrix * gemm.packed_count() + gemm.block_offset(strip, chunk));
      }
    };
    parallel_ranges(loader.parallel, threads, matrices * strips * chunks, 1, pack);
  });
}

StripGemm::StripGemm(GemmLayout layout, const HeadRequest& request)
    : layout_(std::move(layout)),
      gemm_(gemm_for(layout_)),
      epilogue_(request.post_ops, request.inputs,
                layout_.columns * (layout_.side_by_side ? layout_.matrices : 1)),
      result_(request.inputs.size()),
      packed_(is_worth_packing(layout_, gemm_, request.inputs[1])
                  ? pack_weights(layout_, gemm_, request.inputs[1], request.threads, request.loader)
                  : nullptr),
      packed_step_(packed_matrices(layout_) == 1 ? 0 : gemm_.packed_count()),
      in_place_(!packed_ && can_stay_in_place(layout_, gemm_)),
      threads_(request.threads) {
  bands_ = ceil_div(layout_.rows, is_shallow_and_wide(layout_, gemm_)
                                      ? slice_rows
                                      : most_band_rows(gemm_.depth(), packed_ != nullptr));
  // If each thread has rows of its own, it finds them in its cache, and leaves its results there for the next
  // kernel. That is worth reading all the weights on every thread, given enough rows to hide it.
  if (packed_ && layout_.matrices == 1 && layout_.rows / request.threads >= 2 * slice_rows)
    bands_ = round_up(bands_, request.threads);
  band_rows_ = ceil_div(layout_.rows, bands_);
  slices_ = std::max<int64_t>(band_rows_ / slice_rows, 1);
  const int64_t strip_cost = band_rows_ * gemm_.largest_block();
  group_ = slices_ * ceil_div(4 * Work::worth_a_thread, strip_cost + 1024);
  offset_bytes_ =
      has_evenly_spaced_rows(layout_) ? 0 : round_up(band_rows_ * int64_t{sizeof(int64_t)}, buffer_alignment);
  const int64_t block_bytes = packed_ || in_place_ ? 0 : gemm_.largest_block() * int64_t{sizeof(float)};
  lane_bytes_ = offset_bytes_ + round_up(block_bytes, buffer_alignment);
}

int64_t StripGemm::packed_bytes() const {
  return packed_ ? packed_matrices(layout_) * gemm_.packed_count() * int64_t{sizeof(float)} : 0;
}

std::string_view StripGemm::weights_name() const {
  if (packed_) return "packed once";
  return in_place_ ? "not packed" : "packed on each run";
}

void StripGemm::run(const float* a, std::byte* const* buffers, const Workspace& workspace) const {
  const int64_t strips = gemm_.strip_count();
  const auto run_items = [&](int64_t begin, int64_t end, int lane) {
    while (begin < end && !workspace.cancellation.requested()) {
      const int64_t slice = begin % slices_;
      const int64_t end_slice = std::min(slices_, slice + end - begin);
      const int64_t band = begin / slices_ / strips;
      const int64_t top = layout_.rows * (band % bands_) / bands_;
      const int64_t height = layout_.rows * (band % bands_ + 1) / bands_ - top;
      const Item item{band / bands_, band % bands_, begin / slices_ % strips, top + height * slice / slices_,
                      top + height * end_slice / slices_};
      // A strip of a few rows takes less time than finding its place, so neighbouring ones share a call.
      const int64_t run = in_place_ && slices_ == 1 ? std::min(strips - item.strip, end - begin) : 1;
      if (item.first_row < item.end_row)
        run_item(item, run, a, buffers, workspace.scratch + lane * lane_bytes_);
      begin += (end_slice - slice) * run;
    }
  };
  share_out(workspace.parallel, threads_, layout_.matrices * bands_ * strips * slices_, group_, run_items);
}

LeftRows StripGemm::left_rows(const Item& item, const float* a, int64_t* offsets) const {
  const Walk& walk = layout_.a_rows;
  LeftRows left{
      .plane = {a + layout_.a_matrices.offset_of(item.matrix), walk.columns().stride, layout_.a_stride},
      .count = item.end_row - item.first_row};
  if (offset_bytes_ == 0) {
    left.plane = left.plane.at(item.first_row, 0);
    return left;
  }
  walk.for_each_rectangle(item.first_row, left.count, [&](const Walk::Rectangle part) {
    const int64_t stride = walk.columns().stride;
    for (int64_t line = 0; line < part.rows; ++line) {
      int64_t* next = offsets + part.done + (line * part.pitch);
      for (int64_t k = 0; k < part.columns; ++k)
        next[k] = part.offset + (line * part.row_stride) + (k * stride);
    }
  });
  left.row_offsets = offsets;
  return left;
}

/// Returns the weights of the item that is likely to be next, for prefetching.
Prefetch StripGemm::after(const Item& item) const {
  const float* packed = packed_.get() + item.matrix * packed_step_;
  if (item.strip + 1 < gemm_.strip_count()) return gemm_.start_of(packed, item.strip + 1);
  if (item.band + 1 < bands_ && (item.band + 1) * threads_ % bands_ != 0) return gemm_.start_of(packed, 0);
  if (packed_step_ == 0 && item.matrix + 1 < layout_.matrices) return gemm_.start_of(packed, 0);
  // What follows in the store is the next matrix, or else most likely the next kernel's weights.
  return gemm_.start_of(packed + gemm_.packed_count(), 0);
}

void StripGemm::run_item(const Item& item, int64_t strips, const float* a, std::byte* const* buffers,
                         std::byte* scratch) const {
  const LeftRows left = left_rows(item, a, as<int64_t>(scratch));
  const Target whole{as<float>(buffers[result_]), epilogue_.channels, &epilogue_, buffers};
  const Target out = layout_.side_by_side ? whole.at(item.first_row, item.matrix * layout_.columns)
                                          : whole.at(item.matrix * layout_.rows + item.first_row, 0);
  if (packed_) {
    return gemm_.multiply(left, packed_.get() + item.matrix * packed_step_, item.strip, out, after(item));
  }
  const RightFactor b = right_factor(layout_, as<float>(buffers[1]), item.matrix);
  if (in_place_) return gemm_.multiply_in_place(left, b.plane, item.strip, item.strip + strips, out);
  gemm_.multiply(left, b, item.strip, out, as<float>(scratch + offset_bytes_));
}

}  // namespace graphrun::cpu
