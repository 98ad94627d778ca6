// A scale is the magnitude against which the rounding error of an expected element is judged.
//
// An element near zero is usually a sum of larger terms that cancel, so its error follows the elements around
// it and not itself. The largest element cannot stand for those: it may be a mask, or a coordinate beside
// probabilities. docs/reference/accuracy.md gives the rule, and bench/outputs.py has it for numpy.
#pragma once

#include <span>
#include <vector>

#include "core/tensor/tensor.h"

namespace graphrun {

class Scales {
 public:
  explicit Scales(const Tensor& wanted);

  /// Returns the scale of the element number `index`, whose magnitude is `size`. It is never more than the
  /// largest finite magnitude.
  double at(int64_t index, double size) const;

 private:
  /// A group is a range of magnitudes with no wide gap in it.
  struct Group {
    double least = 0;
    double typical = 0;
    bool is_mask = false;  ///< The group is narrow, and stands far above other elements.
  };

  double typical_size(std::span<double> sizes) const;
  void find_groups(const std::vector<double>& sorted, bool has_zero);
  void find_slices(const Tensor& wanted);
  const Group& group_of(double size) const;

  std::vector<Group> groups_;   ///< The groups are in rising order; the first also holds the zeros.
  std::vector<double> slices_;  ///< The typical size of each slice of one axis, or 0; none if they are alike.
  int64_t stride_ = 1;          ///< The stride of the axis that `slices_` describes.
  double unit_ = 0;             ///< The largest magnitude that is no mask, or 1 if that is less.
  bool both_signs_ = false;
};

}  // namespace graphrun
