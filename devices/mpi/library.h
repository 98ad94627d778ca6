// Declares the few calls of MPI that graphrun makes. The module libgraphrun-mpi.so implements them over one
// MPI. It may come from another compiler, so only plain types cross this interface, and nothing throws.
#pragma once

#include <cstdint>

namespace graphrun::mpi {

/// Holds an MPI_Request, which is an int or a pointer.
struct Request {
  uint64_t bits = 0;
};

enum class Element : uint8_t { int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64 };
enum class Operation : uint8_t { sum, product, max, min };

/// A group is an MPI communicator, numbered in the order of creation.
using Group = int;
inline constexpr Group step_group = 0;     ///< All the ranks, for the transfers of a step.
inline constexpr Group control_group = 1;  ///< All the ranks, for messages between steps.

struct World {
  int rank = 0;
  int size = 1;
  int highest_tag = 0;
};

/// Only one thread at a time may call the library. A call returns 0, or an error for describe(). A call that
/// takes a Request only starts its work.
class Library {
 public:
  virtual int start(World& world) = 0;
  virtual int finish() = 0;
  virtual void abort(int status) = 0;

  /// The text lasts until the next call.
  virtual const char* describe(int error) = 0;

  /// Only the members call this, and it waits for all of them.
  virtual int make_group(const int* members, int count, Group& group) = 0;

  /// With `confirmed`, the send is synchronous: it is done only once the receiver has begun to take it.
  virtual int send(Group group, int to, int tag, const void* bytes, int count, bool confirmed,
                   Request& request) = 0;
  virtual int receive(Group group, int from, int tag, void* bytes, int count, Request& request) = 0;

  /// Looks for a message from anyone. If there is none, `from` is negative.
  virtual int probe(Group group, int tag, int& from, int& count) = 0;

  virtual int barrier(Group group, Request& request) = 0;
  virtual int broadcast(Group group, void* bytes, int count, Request& request) = 0;
  virtual int all_reduce(Group group, const void* from, void* to, int count, Element element,
                         Operation operation, Request& request) = 0;
  virtual int reduce_scatter(Group group, const void* from, void* to, const int* counts, Element element,
                             Operation operation, Request& request) = 0;
  virtual int all_gather(Group group, const void* from, int count, void* to, const int* counts,
                         const int* starts, Element element, Request& request) = 0;

  /// A request that is done must not be tested again.
  virtual int test(Request& request, bool& done) = 0;

 protected:
  ~Library() = default;
};

/// This is the module's only symbol. Its number changes whenever the interface does.
inline constexpr const char* entry_name = "graphrun_mpi_library_1";
using Entry = Library*();

}  // namespace graphrun::mpi
