#include "devices/mpi/exchanges.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/base/text.h"

namespace graphrun::mpi {
namespace {

/// On any usual network a smaller message is sent eagerly, and needs no further calls of MPI to move.
constexpr int64_t least_bulky_bytes = 4096;

/// An empty message is one piece too.
size_t pieces_of(int64_t bytes) { return std::max<int64_t>(1, (bytes + piece_bytes - 1) / piece_bytes); }

int bytes_of_piece(int64_t bytes, size_t piece) {
  return static_cast<int>(std::min(piece_bytes, bytes - static_cast<int64_t>(piece) * piece_bytes));
}

/// Holds requests that start together. `post` is given the number of the request to start.
template <typename Post>
class Requests final : public Exchange {
 public:
  Requests(ExchangeContext errand, size_t count, bool bulky, Post post)
      : errand_(std::move(errand)), requests_(count), bulky_(bulky ? 1 : 0), post_(std::move(post)) {}

  void start(std::byte* to, const std::byte* from) override {
    Port& port = errand_.port;
    std::unique_lock lock(port.mutex);
    for (size_t k = 0; k < requests_.size(); ++k) check(post_(port.library, k, to, from, requests_[k]), lock);
    finished_ = 0;
    port.bulky += bulky_;
  }

  bool done() override {
    Port& port = errand_.port;
    // The thread that holds the lock is calling MPI, which makes progress on this exchange too.
    std::unique_lock lock(port.mutex, std::try_to_lock);
    if (!lock) return false;
    port.polled = true;
    while (finished_ < requests_.size()) {
      bool finished = false;
      check(port.library.test(requests_[finished_], finished), lock);
      if (!finished) return false;
      if (++finished_ == requests_.size()) port.bulky -= bulky_;
    }
    return true;
  }

 private:
  void check(int error, std::unique_lock<std::mutex>& lock) const {
    if (error == 0) return;
    const std::string cause = printable(errand_.port.library.describe(error));
    lock.unlock();
    errand_.ranks.abandon({Fault::run_failed, fmt::format("MPI failed in {}: {}", errand_.what, cause)});
  }

  ExchangeContext errand_;
  std::vector<Request> requests_;
  size_t finished_ = 0;
  int bulky_;
  Post post_;
};

template <typename Post>
std::unique_ptr<Exchange> make_requests(ExchangeContext errand, size_t count, bool bulky, Post post) {
  return std::make_unique<Requests<Post>>(std::move(errand), count, bulky, std::move(post));
}

/// Signed integers are added as unsigned ones, which wrap. A gather only moves bits.
Element element_of(const RankCollective& collective) {
  const DType dtype = collective.dtype;
  const bool combines = collective.kind != Collective::Kind::all_gather;
  if (combines && is_float(dtype)) return dtype == DType::float32 ? Element::float32 : Element::float64;
  const bool compares = collective.combiner == Combiner::max || collective.combiner == Combiner::min;
  const Element narrowest =
      combines && compares && signed_types.contains(dtype) ? Element::int8 : Element::uint8;
  return static_cast<Element>(static_cast<int>(narrowest) +
                              std::countr_zero(static_cast<unsigned>(size_of(dtype))));
}

Operation operation_of(Combiner combiner) {
  constexpr std::array operations = {Operation::sum, Operation::product, Operation::max, Operation::min};
  return operations[static_cast<size_t>(combiner)];
}

}  // namespace

std::unique_ptr<Exchange> make_send(ExchangeContext errand, std::vector<int> to, int tag, int64_t bytes) {
  const size_t pieces = pieces_of(bytes);
  const size_t count = pieces * to.size();
  const auto post = [=, to = std::move(to), sent = uint64_t{0}](Library& library, size_t k, std::byte* /*to*/,
                                                                const std::byte* from,
                                                                Request& request) mutable {
    // A loop that only sends would run ahead for ever, and its small messages would pile up at the receiver.
    constexpr uint64_t most_unconfirmed = 256;
    sent += k == 0 ? 1 : 0;
    const size_t piece = k % pieces;
    return library.send(step_group, to[k / pieces], tag, from + piece * piece_bytes,
                        bytes_of_piece(bytes, piece), sent % most_unconfirmed == 0, request);
  };
  return make_requests(std::move(errand), count, bytes >= least_bulky_bytes, post);
}

std::unique_ptr<Exchange> make_receive(ExchangeContext errand, int from, int tag, int64_t bytes) {
  const auto post = [=](Library& library, size_t k, std::byte* to, const std::byte* /*from*/,
                        Request& request) {
    return library.receive(step_group, from, tag, to + k * piece_bytes, bytes_of_piece(bytes, k), request);
  };
  return make_requests(std::move(errand), pieces_of(bytes), bytes >= least_bulky_bytes, post);
}

std::unique_ptr<Exchange> make_collective(ExchangeContext errand, Group group,
                                          const RankCollective& collective) {
  const Collective::Kind kind = collective.kind;
  const Element element = element_of(collective);
  const Operation operation = operation_of(collective.combiner);
  const auto size = static_cast<int>(size_of(collective.dtype));
  const int64_t bytes = collective.count * size;
  std::vector<int> counts;
  std::vector<int> starts;
  if (kind != Collective::Kind::all_reduce) {
    for (const int64_t part : collective.parts) counts.push_back(static_cast<int>(part));
    std::exclusive_scan(counts.begin(), counts.end(), std::back_inserter(starts), 0);
  }
  const auto own = std::ranges::find(collective.members, errand.ranks.rank()) - collective.members.begin();
  const auto post = [=](Library& library, size_t k, std::byte* to, const std::byte* from, Request& request) {
    if (kind == Collective::Kind::reduce_scatter)
      return library.reduce_scatter(group, from, to, counts.data(), element, operation, request);
    if (kind == Collective::Kind::all_gather)
      return library.all_gather(group, from, counts[own], to, counts.data(), starts.data(), element, request);
    return library.all_reduce(group, from + k * piece_bytes, to + k * piece_bytes,
                              bytes_of_piece(bytes, k) / size, element, operation, request);
  };
  return make_requests(std::move(errand), kind == Collective::Kind::all_reduce ? pieces_of(bytes) : 1, true,
                       post);
}

}  // namespace graphrun::mpi
