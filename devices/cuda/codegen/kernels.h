// Each primitive has a writer, which adds its kernels to the module and returns the implementation's name.
#pragma once

#include <string>

#include "devices/cuda/codegen/module.h"

namespace graphrun::cuda {

// elementwise.cpp
std::string write_elementwise(const Fused& fused, Module& module);
std::string write(const Concat& concat, Module& module);
std::string write(const Delay& delay, Module& module);

/// Adds a kernel that copies the first input to the first output, unless they are the same bytes.
void add_copy(Module& module);

// fills.cpp
std::string write(const Pad& pad, Module& module);
std::string write(const Random& random, Module& module);

// reduction.cpp
std::string write_reduction(const Fused& fused, Module& module);
std::string write(const ArgReduce& reduce, Module& module);

// prefix.cpp
std::string write(const Prefix& prefix, Module& module);

// rows.cpp
std::string write(const Softmax& softmax, Module& module);
std::string write(const Normalize& normalize, Module& module);
std::string write(const NormalizeBlock& block, Module& module);

// sorting.cpp
std::string write(const Sort& sort, Module& module);
std::string write(const Scatter& scatter, Module& module);

// products.cpp
std::string write_head(const Fused& fused, Module& module);

// pipelined_product.cpp
std::string write_pipelined(const Fused& fused, const Tiling& tiling, Module& module);

// attention.cpp
std::string write(const Attention& attention, Module& module);

// determinant.cpp
std::string write(const Determinant& determinant, Module& module);

// pool.cpp
std::string write(const Pool& pool, Module& module);

// region_pool.cpp
std::string write(const RegionPool& pool, Module& module);

}  // namespace graphrun::cuda
