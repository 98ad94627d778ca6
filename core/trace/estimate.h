// Figures with their uncertainty, from timings that are neither independent nor well behaved.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

namespace graphrun {

/// With a confidence interval, which is unbounded if the data cannot give one.
struct Estimate {
  double value = 0;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

/// Of at least one value.
double median_of(std::vector<double> values);

/// The point that Student's t exceeds as seldom as a normal variable exceeds `z`.
double student_t(double z, double degrees);

/// The mean without the highest and lowest fifths, with Yuen's interval of `z` standard errors.
Estimate trimmed_mean(std::vector<double> values, double z);

struct TimedRun {
  double p50_us = 0;
  std::span<const double> samples_us;  ///< Its steps in order, or an even sample of them.
  double worst_stall_us = 0;           ///< What the longest step, which a sample may miss, adds to the mean.
};

/// The mean time of one part of a step, in each of two runs.
struct PartTimes {
  double before_us = 0;
  double after_us = 0;
};

struct Change {
  Estimate step;  ///< How much longer the median step has become, as a fraction.
  /// If it is beyond noise only because some parts changed and the others did not: those parts.
  std::vector<size_t> standouts;
};

/// The two are separate processes, so the interval allows for what either would have given at another moment.
/// `parts`, if there are any, may narrow it: a change of the machine's speed moves them all alike.
Change change_between(const TimedRun& before, const TimedRun& after, std::span<const PartTimes> parts = {});

}  // namespace graphrun
