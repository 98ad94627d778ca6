// Finds the values that are equal in all the replicas.
//
// Each value gets a fingerprint of its formula, in which the copies of a mirrored variable count as one. The
// analysis first assumes that all copies are equal, and withdraws that for each variable that the replicas
// set differently anywhere in the program.
#pragma once

#include <set>

#include "core/ir/graph.h"

namespace graphrun {

/// Returns a mirrored variable's first copy, whose id the others follow; or null if it is not mirrored.
VariableId first_copy_of(const Program& program, VariableId variable);

int copy_count(const Program& program, VariableId first_copy);

inline VariableId copy_of(VariableId first_copy, int replica) {
  return VariableId(first_copy.index() + replica);
}

/// Returns the mirrored variables whose copies may come to differ.
std::set<VariableId> find_unequal_variables(const Program& program);

/// Values with the same fingerprint have the same elements.
IdVector<ValueId, uint64_t> take_fingerprints(const Program& program, const Graph& graph,
                                              const std::set<VariableId>& unequal);

}  // namespace graphrun
