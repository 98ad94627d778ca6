// How CPU devices share out machines that hwloc makes up, and where their memory goes.
#include "devices/cpu/host/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <numeric>
#include <set>
#include <thread>

#include "core/planner/options.h"
#include "devices/cpu/cpu_device.h"

namespace graphrun {
namespace {

using Lists = std::vector<std::vector<int>>;

cpu::Topology synthetic(const char* description) {
  ::setenv("HWLOC_SYNTHETIC", description, 1);
  cpu::Topology topology = cpu::discover_topology("/", {});
  ::unsetenv("HWLOC_SYNTHETIC");
  return topology;
}

Lists lists(const cpu::Topology& topology, int devices, std::vector<int> cpu::Share::* member) {
  Lists found;
  for (const cpu::Share& share : cpu::split_machine(topology, devices)) found.push_back(share.*member);
  return found;
}

Lists processors(const cpu::Topology& topology, int devices) {
  return lists(topology, devices, &cpu::Share::processors);
}

/// Of the calling thread, or of the page at `address`; -1 if the system will not say.
int memory_policy(const std::byte* address = nullptr) {
  int mode = -1;
  ::syscall(SYS_get_mempolicy, &mode, nullptr, 0, address, address != nullptr ? MPOL_F_ADDR : 0);
  return mode;
}

TEST_CASE("no more devices than NUMA nodes get whole nodes") {
  const cpu::Topology topology = synthetic("package:3 [numa] core:2 pu:1");
  CHECK(processors(topology, 1) == Lists{{0, 1, 2, 3, 4, 5}});
  CHECK(processors(topology, 2) == Lists{{0, 1}, {2, 3, 4, 5}});
  CHECK(lists(topology, 2, &cpu::Share::numa_nodes) == Lists{{0}, {1, 2}});
  CHECK(cpu::split_machine(topology, 2)[0].home == 0);
  CHECK_FALSE(cpu::split_machine(topology, 2)[1].home);
}

TEST_CASE("three devices on two NUMA nodes split one node, and leave the other whole") {
  const cpu::Topology topology = synthetic("package:2 [numa] core:4 pu:1");
  CHECK(processors(topology, 3) == Lists{{0, 1}, {2, 3}, {4, 5, 6, 7}});
  CHECK(cpu::split_machine(topology, 3)[2].home == 1);
}

TEST_CASE("a device follows the hardware, however the system numbers its processors") {
  const cpu::Topology topology = synthetic("package:2 [numa] core:2 pu:2(indexes=0,4,2,6,1,5,3,7)");
  CHECK(processors(topology, 2) == Lists{{0, 4, 2, 6}, {1, 5, 3, 7}});
  CHECK(processors(topology, 4) == Lists{{0, 4}, {2, 6}, {1, 5}, {3, 7}});
}

TEST_CASE("the two threads of a core stay in one device while there are cores enough") {
  const cpu::Topology topology = synthetic("package:1 core:3 pu:2");
  CHECK(processors(topology, 2) == Lists{{0, 1}, {2, 3, 4, 5}});
  CHECK(processors(topology, 6) == Lists{{0}, {1}, {2}, {3}, {4}, {5}});
  CHECK_FALSE(cpu::split_machine(topology, 2)[0].home);
}

TEST_CASE("a second memory beside the same cores is not another place for a device") {
  const cpu::Topology topology = synthetic("package:2 [numa] [numa] core:2 pu:1");
  CHECK(topology.numa_nodes == 4);
  CHECK(lists(topology, 2, &cpu::Share::numa_nodes) == Lists{{0}, {2}});
}

TEST_CASE("a NUMA node with more processors in the affinity mask gets more devices") {
  const cpu::Topology topology{.nodes = {{0, {{0}, {1}}}, {3, {{8}, {9}, {10}, {11}, {12}, {13}}}}};
  CHECK(processors(topology, 4) == Lists{{0, 1}, {8, 9}, {10, 11}, {12, 13}});
  CHECK(cpu::split_machine(topology, 4)[1].home == 3);
}

TEST_CASE("any number of devices covers the machine, overlaps only if it must, and straddles no NUMA node") {
  const cpu::Topology topology = synthetic("package:2 group:2 [numa] core:3 pu:2");
  const int devices = GENERATE(4, 5, 7, 12, 13, 24, 31);
  const Lists shares = processors(topology, devices);
  REQUIRE(std::ssize(shares) == devices);
  std::multiset<int> all;
  for (const std::vector<int>& share : shares) {
    REQUIRE_FALSE(share.empty());
    CHECK(share.front() / 6 == share.back() / 6);
    all.insert(share.begin(), share.end());
  }
  CHECK(std::set(all.begin(), all.end()).size() == 24);
  CHECK(std::ssize(all) == std::max(24, devices));
}

TEST_CASE("each device gets workers, and threads for a node, by the size of its share") {
  const Machine machine{
      .devices = {cpu::spec(0, ""), cpu::spec(1, ""), cpu::spec(2, "")}, .cores = 8, .cpu_shares = {2, 2, 4}};
  const std::vector<int> teams = teams_of_workers(machine, 8);
  CHECK(std::vector(teams.begin(), teams.begin() + 3) == std::vector{0, 1, 2});
  for (const int team : {0, 1, 2}) CHECK(std::ranges::count(teams, team) == machine.cpu_shares[team]);
  CHECK(teams_of_workers(machine, 2) == std::vector{0, 1});
  CHECK(choose_concurrency({}, machine).intra_op == 4);
  CHECK(choose_concurrency({.threads = 4}, machine).intra_op == 2);
}

TEST_CASE("a device with a home asks for its memory there") {
  if (memory_policy() != MPOL_DEFAULT) SKIP("this process may not choose a memory policy");
  const int node = cpu::discover_topology().nodes[0].number;
  constexpr int64_t bytes = 64 << 20;
  CHECK(memory_policy(cpu::make_device(cpu::spec(0, ""))->allocate(bytes).get()) == MPOL_DEFAULT);
  CHECK(memory_policy(cpu::make_device(cpu::spec(0, ""), node)->allocate(bytes).get()) == MPOL_PREFERRED);
}

TEST_CASE("a preference for a NUMA node reaches the threads that help, and ends with its scope") {
  if (memory_policy() != MPOL_DEFAULT) SKIP("this process may not choose a memory policy");
  struct Helper final : Parallel {
    int afterwards = -1;
    void run(int64_t /*parts*/, int /*threads*/, Body body) override {
      std::thread([&] {
        ::syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0);  // As in a pool that was started earlier.
        body(0, 1);
        afterwards = memory_policy();
      }).join();
    }
  } helper;
  int inside = -1;
  {
    cpu::PreferNode preference(cpu::discover_topology().nodes[0].number, helper);
    preference.run(1, 2, [&](int64_t, int) { inside = memory_policy(); });
    CHECK(memory_policy() == MPOL_PREFERRED);
  }
  CHECK(inside == MPOL_PREFERRED);
  CHECK(helper.afterwards == MPOL_DEFAULT);
  CHECK(memory_policy() == MPOL_DEFAULT);
}

}  // namespace
}  // namespace graphrun
