#include "core/exec/ranks.h"

namespace graphrun {
namespace {

class OneProcess final : public Ranks {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::vector<std::string> all_gather(std::string_view own) override { return {std::string(own)}; }
  void broadcast(std::span<std::byte> /*bytes*/) override {}
  void barrier() override {}
  void limit_waits(Clock::duration /*limit*/) override {}
  void abandon(const Error& /*error*/) override {}

  // There is no other rank to send to or to receive from.

  std::unique_ptr<Exchange> make_exchange(const PlannedExchange& /*planned*/) override {
    GRAPHRUN_UNREACHABLE();
  }
  void send(int /*to*/, std::span<const std::byte> /*bytes*/) override { GRAPHRUN_UNREACHABLE(); }
  void receive(int /*from*/, std::span<std::byte> /*bytes*/) override { GRAPHRUN_UNREACHABLE(); }
};

}  // namespace

Ranks& one_process() {
  static OneProcess alone;
  return alone;
}

}  // namespace graphrun
