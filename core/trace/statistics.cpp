#include "core/trace/statistics.h"

#include <algorithm>
#include <cmath>

namespace graphrun {

void Latencies::add(double microseconds) {
  constexpr size_t most_kept = size_t{1} << 17U;
  min_ = count_ == 0 ? microseconds : std::min(min_, microseconds);
  max_ = std::max(max_, microseconds);
  total_ += microseconds;
  if (count_++ % stride_ != 0) return;
  if (kept_.size() == most_kept) {
    for (size_t k = 0; k < most_kept / 2; ++k) kept_[k] = kept_[2 * k];
    kept_.resize(most_kept / 2);
    stride_ *= 2;
  }
  kept_.push_back(microseconds);
}

double Latencies::percentile(double percent) const {
  if (kept_.empty()) return 0;
  std::vector<double> times = kept_;
  const auto rank = static_cast<ptrdiff_t>(std::ceil(percent * static_cast<double>(times.size()) / 100));
  const auto nth = times.begin() + std::max<ptrdiff_t>(rank, 1) - 1;
  std::ranges::nth_element(times, nth);
  return *nth;
}

std::vector<double> Latencies::sample(size_t most) const {
  if (kept_.size() <= most) return kept_;
  std::vector<double> times(most);
  for (size_t k = 0; k < most; ++k) times[k] = kept_[k * kept_.size() / most];
  return times;
}

}  // namespace graphrun
