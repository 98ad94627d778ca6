// Which values all the replicas have alike.
//
// Each value gets a fingerprint of its formula, in which the copies of a mirrored variable count as one.
// That starts from the guess that all copies are equal, and withdraws it for each variable that the
// replicas set differently anywhere in the program.
#pragma once

#include <set>

#include "core/ir/graph.h"

namespace graphrun {

/// A mirrored variable goes by the id of its first copy, which the others follow. Nothing for any other.
VariableId first_copy_of(const Program& program, VariableId variable);

int copy_count(const Program& program, VariableId first_copy);

inline VariableId copy_of(VariableId first_copy, int replica) {
  return VariableId(first_copy.index() + replica);
}

/// The mirrored variables whose copies may come to differ.
std::set<VariableId> find_unequal_variables(const Program& program);

/// Values with the same fingerprint have the same elements.
IdVector<ValueId, uint64_t> take_fingerprints(const Program& program, const Graph& graph,
                                              const std::set<VariableId>& unequal);

}  // namespace graphrun
