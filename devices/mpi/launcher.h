// Finds out whether a launcher started this process, and only then opens the MPI module.
#pragma once

#include "devices/mpi/library.h"

namespace graphrun::mpi {

/// Returns whether mpiexec, srun or the like started this process among others, unless GRAPHRUN_MPI=off.
bool under_launcher();

/// Returns this process's rank, as far as the launcher's variables tell it.
int launched_rank();

/// Refuses a `size` of 1 where the launcher's variables count more. An MPI that does not know its launcher
/// reports that size, and each process would then run the whole graph and write the same files.
void require_launched_size(int size);

/// Opens the module that GRAPHRUN_MPI names, or else the one beside the program, or where the dynamic linker
/// looks, which includes an installation's lib/graphrun. Refuses, saying how to get one, if there is none.
/// The module is never closed.
Library& open_library();

}  // namespace graphrun::mpi
