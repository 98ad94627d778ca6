// A file may ask for at most the amounts that docs/reference/limits.md states. See also max_rank in shape.h.
#pragma once

#include <cstdint>

namespace graphrun::limits {

// ---- These limits apply while a file is read.

inline constexpr int json_depth = 256;
inline constexpr int subgraph_depth = 64;
inline constexpr int function_depth = 128;  ///< Calls and subgraphs count together.
/// This limits the joined names of the nodes around a subgraph, which start the name of each node in it.
inline constexpr int64_t path_bytes = int64_t{1} << 16U;
/// Looking for more problems than this would only put off the refusal.
inline constexpr int64_t problems = 1000;

// ---- These limits apply to the graph, with its functions and replicas written out.

inline constexpr int64_t nodes = int64_t{1} << 24U;  ///< Inputs, constants and variables count too.
inline constexpr int64_t inlined_nodes = int64_t{1} << 20U;
inline constexpr int64_t graph_bytes = int64_t{1} << 31U;  ///< Names, edges and literals count, not tensors.
inline constexpr int64_t control_edges = int64_t{1} << 23U;
inline constexpr int64_t replicas = 1024;

// ---- These limits apply during lowering.

inline constexpr int64_t elements = int64_t{1} << 48U;
inline constexpr int64_t list_length = int64_t{1} << 20U;  ///< This limits a list of sizes or axes.
inline constexpr int64_t parts = int64_t{1} << 16U;        ///< This limits the parts of a split value.
/// A stage may take `primitives_per_node` for each node of the graph, and `spare_primitives` more.
inline constexpr int64_t primitives_per_node = 256;
inline constexpr int64_t spare_primitives = int64_t{1} << 18U;
/// A shape that takes more operations on large constants than this is computed by a device, in the run.
inline constexpr int64_t folding_work = int64_t{1} << 23U;

}  // namespace graphrun::limits
