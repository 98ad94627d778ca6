// This file is libgraphrun-mpi.so, and alone includes mpi.h. It needs MPI 3.0, and no other part of graphrun.
#include <mpi.h>

#include <array>
#include <cstddef>
#include <vector>

#include "devices/mpi/library.h"

namespace graphrun::mpi {
namespace {

static_assert(sizeof(MPI_Request) <= sizeof(Request) && alignof(MPI_Request) <= alignof(Request));

MPI_Request* handle(Request& request) { return reinterpret_cast<MPI_Request*>(&request.bits); }

MPI_Datatype type_of(Element element) {
  const std::array<MPI_Datatype, 10> types = {MPI_INT8_T,  MPI_INT16_T,  MPI_INT32_T,  MPI_INT64_T,
                                              MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T,
                                              MPI_FLOAT,   MPI_DOUBLE};
  return types[static_cast<std::size_t>(element)];
}

MPI_Op op_of(Operation operation) {
  const std::array<MPI_Op, 4> ops = {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN};
  return ops[static_cast<std::size_t>(operation)];
}

class Module final : public Library {
 public:
  int start(World& world) override {
    int level = 0;
    if (const int error = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level)) return error;
    if (level < MPI_THREAD_SERIALIZED) return lacks_threads;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.size);
    int* highest_tag = nullptr;
    int found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&highest_tag), &found);
    world.highest_tag = found != 0 ? *highest_tag : least_highest_tag;
    groups_ = {MPI_COMM_WORLD, MPI_COMM_NULL};
    return MPI_Comm_dup(MPI_COMM_WORLD, &groups_[control_group]);
  }

  int finish() override {
    for (std::size_t k = 1; k < groups_.size(); ++k) MPI_Comm_free(&groups_[k]);
    return MPI_Finalize();
  }

  void abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

  const char* describe(int error) override {
    if (error == lacks_threads) return "it does not offer MPI_THREAD_SERIALIZED";
    int length = 0;
    MPI_Error_string(error, text_.data(), &length);
    return text_.data();
  }

  int make_group(const int* members, int count, Group& group) override {
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group some = MPI_GROUP_NULL;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, count, members, &some);
    group = static_cast<Group>(groups_.size());
    const int error = MPI_Comm_create_group(MPI_COMM_WORLD, some, 0, &groups_.emplace_back(MPI_COMM_NULL));
    MPI_Group_free(&some);
    MPI_Group_free(&all);
    return error != 0 ? error : MPI_Comm_set_errhandler(groups_.back(), MPI_ERRORS_RETURN);
  }

  int send(Group group, int to, int tag, const void* bytes, int count, bool confirmed,
           Request& request) override {
    return (confirmed ? MPI_Issend : MPI_Isend)(bytes, count, MPI_BYTE, to, tag, groups_[group],
                                                handle(request));
  }

  int receive(Group group, int from, int tag, void* bytes, int count, Request& request) override {
    return MPI_Irecv(bytes, count, MPI_BYTE, from, tag, groups_[group], handle(request));
  }

  int probe(Group group, int tag, int& from, int& count) override {
    int found = 0;
    MPI_Status status{};
    const int error = MPI_Iprobe(MPI_ANY_SOURCE, tag, groups_[group], &found, &status);
    from = error == 0 && found != 0 ? status.MPI_SOURCE : -1;
    return from < 0 ? error : MPI_Get_count(&status, MPI_BYTE, &count);
  }

  int barrier(Group group, Request& request) override {
    return MPI_Ibarrier(groups_[group], handle(request));
  }

  int broadcast(Group group, void* bytes, int count, Request& request) override {
    return MPI_Ibcast(bytes, count, MPI_BYTE, 0, groups_[group], handle(request));
  }

  int all_reduce(Group group, const void* from, void* to, int count, Element element, Operation operation,
                 Request& request) override {
    return MPI_Iallreduce(from, to, count, type_of(element), op_of(operation), groups_[group],
                          handle(request));
  }

  int reduce_scatter(Group group, const void* from, void* to, const int* counts, Element element,
                     Operation operation, Request& request) override {
    return MPI_Ireduce_scatter(from, to, counts, type_of(element), op_of(operation), groups_[group],
                               handle(request));
  }

  int all_gather(Group group, const void* from, int count, void* to, const int* counts, const int* starts,
                 Element element, Request& request) override {
    return MPI_Iallgatherv(from, count, type_of(element), to, counts, starts, type_of(element),
                           groups_[group], handle(request));
  }

  int test(Request& request, bool& done) override {
    int flag = 0;
    const int error = MPI_Test(handle(request), &flag, MPI_STATUS_IGNORE);
    done = flag != 0;
    return error;
  }

 private:
  static constexpr int lacks_threads = -1;
  static constexpr int least_highest_tag = 32767;

  std::vector<MPI_Comm> groups_;
  std::array<char, MPI_MAX_ERROR_STRING> text_{};
};

}  // namespace
}  // namespace graphrun::mpi

extern "C" graphrun::mpi::Library* graphrun_mpi_library_1() {
  static graphrun::mpi::Module only;
  return &only;
}
