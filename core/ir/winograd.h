// What a Conv with a `winograd_tile` promises, and what that costs.
//
// Winograd's method mixes all the pixels of a tile, so its rounding error follows the largest of them, even
// for a result whose window misses that pixel. A kernel therefore measures each tile with each filter: the
// size of what the method mixes, and a lower bound on the terms of each result. Where the first is too large
// for the second, it computes the results directly. So a result's error stays within 2^-16 of the sum of the
// magnitudes of its own terms.
#pragma once

namespace graphrun {

/// Returns how many matrix multiplications the method itself makes: one for each pixel under a tile.
constexpr int winograd_planes(int tile) { return (tile + 2) * (tile + 2); }

/// The lower bound is taken for each 2x2 block of a tile's results.
constexpr int winograd_blocks(int tile) { return tile * tile / 4; }

/// The data has the method's planes, one that measures the tile, and one for the bound of each block.
constexpr int winograd_data_planes(int tile) { return winograd_planes(tile) + 1 + winograd_blocks(tile); }

/// Returns how many numbers are kept for each 3x3 of weights. The blocks share one plane.
constexpr int winograd_weight_planes(int tile) { return winograd_planes(tile) + 2; }

}  // namespace graphrun
