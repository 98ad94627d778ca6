// How many threads a machine gets, from made-up /proc and /sys trees.
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>

#include "core/base/cgroup.h"
#include "core/planner/options.h"
#include "devices/cpu/cpu_device.h"
#include "devices/cpu/host/topology.h"
#include "tests/support/temp_dir.h"

namespace graphrun {
namespace {

void mount_version_2(const TempDir& root) {
  root.write("proc/self/cgroup", "0::/pod/job\n");
  root.write("proc/self/mountinfo",
             "21 1 0:5 / /proc rw - proc proc rw\n"
             "30 1 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
}

cpu::Topology topology_of_64_cores(const TempDir& root, const cpu::AffinityMask& mask = {}) {
  ::setenv("HWLOC_SYNTHETIC", "package:2 core:32 pu:1", 1);
  cpu::Topology topology = cpu::discover_topology(root.path(), mask);
  ::unsetenv("HWLOC_SYNTHETIC");
  return topology;
}

TEST_CASE("in version 2 the tightest limit counts, on the group or on a parent") {
  const TempDir root;
  mount_version_2(root);
  root.write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  CHECK_FALSE(read_cgroup_limits(root.path()).cpus);
  CHECK_FALSE(read_cgroup_limits(root.path()).memory_bytes);

  root.write("sys/fs/cgroup/pod/job/cpu.max", "400000 100000\n");
  root.write("sys/fs/cgroup/pod/job/memory.max", "1000\n");
  CHECK(read_cgroup_limits(root.path()).cpus == 4);

  root.write("sys/fs/cgroup/pod/cpu.max", "125000 50000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "2000\n");
  CHECK(read_cgroup_limits(root.path()).cpus == 2.5);
  CHECK(read_cgroup_limits(root.path()).memory_bytes == 1000);
}

TEST_CASE("in version 1 each controller has its mount, which may start at the container's group") {
  const TempDir root;
  root.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc/job\n3:memory:/docker/abc\n");
  root.write("proc/self/mountinfo",
             "30 1 0:26 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
             "31 1 0:27 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
             "32 1 0:28 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  CHECK_FALSE(read_cgroup_limits(root.path()).cpus);
  CHECK_FALSE(read_cgroup_limits(root.path()).memory_bytes);

  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  CHECK(read_cgroup_limits(root.path()).cpus == 0.5);
  CHECK(read_cgroup_limits(root.path()).memory_bytes == 4096);
}

TEST_CASE("with no control groups, all of the affinity mask is usable") {
  const cpu::Topology topology = topology_of_64_cores(TempDir());
  CHECK(topology.usable_cores == 64);
}

TEST_CASE("only the processors of a narrowed affinity mask count on a machine that hwloc is told about") {
  const cpu::Topology topology = topology_of_64_cores(TempDir(), {{3, 40}, true});
  CHECK(topology.processors == std::vector{3, 40});
  CHECK(topology.usable_cores == 2);
  CHECK(topology_of_64_cores(TempDir(), {{70, 71}, true}).processors == std::vector{70, 71});
}

TEST_CASE("a quota of 1.5 CPUs on a 64-core host gives 2 threads, and says why") {
  const TempDir root;
  mount_version_2(root);
  root.write("sys/fs/cgroup/pod/job/cpu.max", "150000 100000\n");
  const cpu::Topology topology = topology_of_64_cores(root);
  CHECK(topology.usable_cores_reason ==
        "the cgroup quota is 1.5 CPUs, though the affinity mask has 64 processors");
  const Machine machine{.devices = {cpu::spec(0, "")}, .cores = topology.usable_cores};
  CHECK(choose_concurrency({}, machine).threads == 2);
  CHECK(choose_concurrency({}, machine).intra_op == 2);
  CHECK(choose_concurrency({.inter_op = 8}, machine).threads == 8);
}

}  // namespace
}  // namespace graphrun
