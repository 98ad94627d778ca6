// Figures with their uncertainty, from timings that are neither independent nor well behaved.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

namespace graphrun {

/// A value with a confidence interval, which is unbounded if the data cannot give one.
struct Estimate {
  double value = 0;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

/// `values` must not be empty.
double median_of(std::vector<double> values);

/// Returns the point that Student's t exceeds as seldom as a normal variable exceeds `z`.
double student_t(double z, double degrees);

/// Returns the mean without the highest and lowest fifths, with Yuen's interval of `z` standard errors.
Estimate trimmed_mean(std::vector<double> values, double z);

struct TimedRun {
  double p50_us = 0;
  std::span<const double> samples_us;  ///< These are the steps' times in order, or an even sample.
  double worst_stall_us = 0;           ///< The longest step, which a sample may miss, adds this to the mean.
};

/// The mean time of one part of a step, in each of two runs.
struct PartTimes {
  double before_us = 0;
  double after_us = 0;
};

struct Change {
  Estimate step;  ///< The median step has become longer by this fraction.
  /// If the change is beyond noise only because some parts changed and the others did not, this lists those.
  std::vector<size_t> standouts;
};

/// Compares two runs. They are separate processes, so the interval allows for how either might differ at
/// another moment. `parts` may narrow the interval: a change of the machine's speed moves them all alike.
Change change_between(const TimedRun& before, const TimedRun& after, std::span<const PartTimes> parts = {});

}  // namespace graphrun
