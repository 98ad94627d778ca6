#include "core/trace/estimate.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <optional>

namespace graphrun {
namespace {

double mean_of(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double variance_of(std::span<const double> values) {
  const double mean = mean_of(values);
  double sum = 0;
  for (const double value : values) sum += (value - mean) * (value - mean);
  return sum / static_cast<double>(values.size() - 1);
}

constexpr size_t most_stretches = 10;

/// Estimates the variance of the logarithm of a run's median, over runs like it. Interleaved groups (every
/// tenth step) differ by the steps' own scatter, which averages out. Consecutive stretches differ by drift
/// too, which does not: the whole run may lie as far from another as one stretch does from the next.
double variance_of_run(std::span<const double> samples) {
  const size_t count = std::min(samples.size(), most_stretches);
  std::vector<std::vector<double>> stretches(count);
  std::vector<std::vector<double>> interleaved(count);
  for (size_t k = 0; k < samples.size(); ++k) {
    stretches[k * count / samples.size()].push_back(std::log(samples[k]));
    interleaved[k % count].push_back(std::log(samples[k]));
  }
  const auto spread = [](const std::vector<std::vector<double>>& groups) {
    std::vector<double> medians;
    for (const std::vector<double>& group : groups) medians.push_back(median_of(group));
    return variance_of(medians);
  };
  const double scatter = spread(interleaved);
  const double drift = std::max(0.0, spread(stretches) - scatter);
  // Effects that last for the life of a process, such as where its pages lie, cannot be measured inside it.
  constexpr double between_processes = 0.02;
  return scatter / static_cast<double>(count) + drift + between_processes * between_processes;
}

/// Each entry is a value and its weight.
double weighted_median(std::vector<std::pair<double, double>> entries) {
  std::ranges::sort(entries);
  double rest = 0;
  for (const auto& entry : entries) rest += entry.second / 2;
  for (const auto& [value, weight] : entries) {
    rest -= weight;
    if (rest <= 0) return value;
  }
  return entries.back().first;
}

/// The parts' common change, and how far one part may stray from it by chance, both as logarithms.
struct Trend {
  double shift = 0;
  double reach = 0;
};

/// Returns nothing if so few parts have most of the time that they cannot serve as controls for each other.
std::optional<Trend> trend_of(std::span<const PartTimes> parts) {
  constexpr double fewest_parts = 4;
  constexpr double least_reach = 0.15;
  constexpr double reach_in_deviations = 4.5;  // For normal data, 4.5 median deviations are 3 standard ones.
  std::vector<std::pair<double, double>> shifts;
  double sum = 0;
  double squares = 0;
  for (const PartTimes& part : parts) {
    const double weight = std::min(part.before_us, part.after_us);
    if (weight <= 0) continue;
    shifts.emplace_back(std::log(part.after_us / part.before_us), weight);
    sum += weight;
    squares += weight * weight;
  }
  if (sum * sum <= fewest_parts * squares) return std::nullopt;
  const double shift = weighted_median(shifts);
  for (auto& entry : shifts) entry.first = std::abs(entry.first - shift);
  return Trend{shift, least_reach + reach_in_deviations * weighted_median(shifts)};
}

/// Returns what the run's `count` longest steps add to its mean.
double stalls_in(const TimedRun& run, size_t count) {
  std::vector<double> longest(std::min(count, run.samples_us.size()));
  std::ranges::partial_sort_copy(run.samples_us, longest, std::greater());
  double sum = 0;
  for (const double step_us : longest) sum += std::max(0.0, step_us - run.p50_us);
  return std::max(run.worst_stall_us, sum / static_cast<double>(run.samples_us.size()));
}

/// Returns the least fraction that the parts which rose above the trend add to a step, and those parts.
std::pair<double, std::vector<size_t>> loss_in(std::span<const PartTimes> parts, const TimedRun& slower) {
  const std::optional<Trend> trend = trend_of(parts);
  if (!trend) return {};
  double loss_us = 0;
  double total_us = 0;
  std::vector<size_t> risen;
  for (size_t k = 0; k < parts.size(); ++k) {
    const double expected_us = parts[k].before_us * std::exp(trend->shift);
    const double most_us = expected_us * std::exp(trend->reach);
    total_us += expected_us;
    if (parts[k].after_us > most_us) {
      loss_us += parts[k].after_us - most_us;
      risen.push_back(k);
    } else if (parts[k].after_us < expected_us * std::exp(-trend->reach)) {
      loss_us += parts[k].after_us - expected_us;
    }
  }
  // A part's time is a mean, so it may have risen only because the process stalled during that part.
  return {(loss_us - stalls_in(slower, risen.size() + 2)) / total_us, risen};
}

}  // namespace

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

double student_t(double z, double degrees) {
  const double tail = std::erfc(z / std::numbers::sqrt2);  // This counts both tails.
  if (degrees < 2) return 1 / std::tan(tail * std::numbers::pi / 2);
  if (degrees < 3) return std::sqrt(2 / (tail * (2 - tail)) - 2);
  // This is the Cornish-Fisher expansion of the quantile.
  const double s = z * z;
  const double first = (s + 1) / 4;
  const double second = ((5 * s + 16) * s + 3) / 96;
  const double third = (((3 * s + 19) * s + 17) * s - 15) / 384;
  return z * (1 + (first + (second + third / degrees) / degrees) / degrees);
}

Estimate trimmed_mean(std::vector<double> values, double z) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  const size_t cut = values.size() / 5;
  const size_t kept = values.size() - 2 * cut;
  const double mean = mean_of(std::span(values).subspan(cut, kept));
  if (kept < 2) return {mean};
  const double lowest = values[cut];
  const double highest = values[cut + kept - 1];
  for (double& value : values) value = std::clamp(value, lowest, highest);
  const auto degrees = static_cast<double>(kept - 1);
  const double squares = variance_of(values) * static_cast<double>(values.size() - 1);
  const double margin = student_t(z, degrees) * std::sqrt(squares / (degrees * (degrees + 1)));
  return {mean, mean - margin, mean + margin};
}

Change change_between(const TimedRun& before, const TimedRun& after, std::span<const PartTimes> parts) {
  constexpr double least_loss = 0.02;
  const double shift = std::log(after.p50_us / before.p50_us);
  const size_t fewest = std::min({before.samples_us.size(), after.samples_us.size(), most_stretches});
  if (fewest < 2) return {{std::expm1(shift)}};
  const double margin = student_t(2, static_cast<double>(fewest - 1)) *
                        std::sqrt(variance_of_run(before.samples_us) + variance_of_run(after.samples_us));

  // A gain is judged as the loss from `after` back to `before`.
  std::vector<PartTimes> forward(parts.begin(), parts.end());
  if (shift < 0) {
    for (PartTimes& part : forward) std::swap(part.before_us, part.after_us);
  }
  auto [loss, standouts] = loss_in(forward, shift < 0 ? before : after);
  double least = std::abs(shift) - margin;
  const bool stands_out = loss > least_loss && fewest == most_stretches;
  if (!stands_out || least > 0) standouts.clear();
  if (stands_out) least = std::max(least, std::min(std::log1p(loss), std::abs(shift)));
  return {{std::expm1(shift), std::expm1(shift < 0 ? shift - margin : least),
           std::expm1(shift < 0 ? -least : shift + margin)},
          standouts};
}

}  // namespace graphrun
