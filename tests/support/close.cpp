#include "tests/support/close.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

namespace graphrun::testing {

void require_close(const Tensor& got, const Tensor& want, double relative, double absolute) {
  if (identical(got, want)) return;
  REQUIRE(describe(got) == describe(want));
  const DType wide = is_float(want.dtype()) ? DType::float64 : DType::int64;
  const Tensor a = got.cast(wide);
  const Tensor b = want.cast(wide);
  const auto close = [&](double x, double y) {
    return x == y || (x != x && y != y) ||
           (std::isfinite(y) && std::abs(x - y) <= absolute + relative * std::abs(y));
  };
  const auto first_mismatch = [&]<typename T>(const auto& same) {
    return std::ranges::mismatch(a.values<T>(), b.values<T>(), same).in1 - a.values<T>().begin();
  };
  const int64_t i = wide == DType::float64 ? first_mismatch.operator()<double>(close)
                                           : first_mismatch.operator()<int64_t>(std::equal_to());
  if (i < want.count()) {
    FAIL("element " << i << " of " << describe(want) << " is " << format_element(got, i) << ", not "
                    << format_element(want, i));
  }
}

}  // namespace graphrun::testing
