// Chooses the post-ops of a product that a library can do in the same call.
#pragma once

#include <optional>

#include "core/device/head.h"

namespace graphrun::cuda {

/// In this order, but for the two additions, and each only if present.
struct Epilogue {
  double scale = 1;
  std::optional<int> residual;  ///< The cluster's input, here and in `bias`.
  std::optional<int> bias;
  bool gelu = false;
  int last_step = 0;  ///< The step whose value the call gives. It may round the rest to a half type.
};

/// What a library offers, beyond the additions and the rounding.
struct Abilities {
  bool scale = false;
  bool gelu = false;
};

/// The product and nothing more.
Epilogue no_epilogue(const Fused& fused);

/// The longest one that saves a pass over memory, or some of its bytes.
std::optional<Epilogue> library_epilogue(const Fused& fused, const KernelRequest& request,
                                         Abilities abilities);

}  // namespace graphrun::cuda
