// Runs float32 GEMMs with graphrun's own loops. A convolution is a GEMM that has a row for each position of
// its window.
#pragma once

#include "devices/cpu/products/gemm.h"
#include "devices/cpu/products/product.h"
#include "devices/cpu/products/shares.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {

/// Says where the elements of a series of GEMMs of one shape lie.
struct GemmLayout {
  int64_t matrices;
  int64_t rows;
  int64_t columns;
  /// If set, each GEMM's result is more columns of the same rows, as with a Conv's groups; if not, more rows.
  bool side_by_side = false;

  Walk a_matrices;
  Walk a_rows;
  std::vector<Stretch> a_terms;
  int64_t a_stride;

  Walk b_matrices;
  std::vector<Stretch> b_terms;
  int64_t b_term_stride;
  int64_t b_stride;
};

GemmLayout layout_of_matmul(const Operand& a, const Operand& b);

/// Packs a constant right factor, one matrix after another.
Packed pack_weights(const GemmLayout& layout, const Gemm& gemm, const Operand& weights, int threads,
                    const Loader& loader);

/// An item of work is a few rows of one strip. Items are ordered so that a band of the left factor stays in
/// the second-level cache while the strips pass by.
class StripGemm {
 public:
  StripGemm(GemmLayout layout, const HeadRequest& request);

  void run(const float* a, std::byte* const* buffers, const Workspace& workspace) const;

  int64_t scratch_bytes() const { return threads_ * lane_bytes_; }
  int64_t packed_bytes() const;
  std::string_view weights_name() const;

 private:
  struct Item {
    int64_t matrix;
    int64_t band;
    int64_t strip;
    int64_t first_row;
    int64_t end_row;
  };

  void run_item(const Item& item, int64_t strips, const float* a, std::byte* const* buffers,
                std::byte* scratch) const;
  LeftRows left_rows(const Item& item, const float* a, int64_t* offsets) const;
  Prefetch after(const Item& item) const;

  GemmLayout layout_;
  Gemm gemm_;
  Epilogue epilogue_;
  size_t result_;
  Packed packed_;
  int64_t packed_step_;  ///< The packed matrices are this far apart.
  bool in_place_;        ///< The right factor is read without being packed.
  int64_t bands_;
  int64_t band_rows_;
  int64_t slices_;  ///< The number of items in one strip of a band.
  int64_t group_;   ///< The most items that a thread takes at once.
  int64_t offset_bytes_;
  int64_t lane_bytes_;
  int threads_;
};

}  // namespace graphrun::cpu
