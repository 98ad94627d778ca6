// Uses vectors as small sets.
#pragma once

#include <algorithm>
#include <vector>

namespace graphrun {

template <typename T>
void sort_unique(std::vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

}  // namespace graphrun
