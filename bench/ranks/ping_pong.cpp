// Bare MPI, as the benchmark's yardstick: two ranks hand one buffer back and forth.
// Usage: ping_pong BYTES HOPS STEPS wait|poll. It prints each step's microseconds, after a few to warm up.
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "core/base/memory.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only the benchmark starts it.
  if (argc != 5) return 2;
  const int bytes = std::stoi(argv[1]);
  const int hops = std::stoi(argv[2]);
  const int steps = std::stoi(argv[3]);
  const bool polls = std::string(argv[4]) == "poll";
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // The same kind of pages as an arena's.
  const graphrun::Memory buffer = graphrun::allocate_host(bytes);
  std::fill_n(buffer.get(), bytes, std::byte{1});
  for (int step = -3; step < steps; ++step) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int hop = 0; hop < hops; ++hop) {
      MPI_Request request = MPI_REQUEST_NULL;
      if (hop % 2 == rank) {
        MPI_Isend(buffer.get(), bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &request);
      } else {
        MPI_Irecv(buffer.get(), bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &request);
      }
      for (int done = 0; polls && done == 0;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      if (!polls) MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (rank == 0 && step >= 0) std::printf("%f\n", (MPI_Wtime() - start) * 1e6);
  }
  MPI_Finalize();
  return 0;
}
