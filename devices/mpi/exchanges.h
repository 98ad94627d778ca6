// Implements the transfers and collectives of a step with MPI's non-blocking calls.
#pragma once

#include "core/exec/ranks.h"
#include "devices/mpi/port.h"

namespace graphrun::mpi {

/// Holds what every exchange needs. If MPI fails, `ranks` is abandoned with an error about `what`.
struct ExchangeContext {
  Port& port;
  Ranks& ranks;
  std::string what;
};

std::unique_ptr<Exchange> make_send(ExchangeContext errand, std::vector<int> to, int tag, int64_t bytes);
std::unique_ptr<Exchange> make_receive(ExchangeContext errand, int from, int tag, int64_t bytes);
std::unique_ptr<Exchange> make_collective(ExchangeContext errand, Group group,
                                          const RankCollective& collective);

}  // namespace graphrun::mpi
