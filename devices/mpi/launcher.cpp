#include "devices/mpi/launcher.h"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <string_view>

#include "core/base/error.h"
#include "core/base/text.h"

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread looks at the environment or opens libraries yet.
namespace graphrun::mpi {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Returns the largest of the variables' numbers, or 0. A shell may hold another launcher's variables, left
/// from an earlier job, so no one of them can overrule the rest.
int largest_of(std::initializer_list<const char*> names) {
  int largest = 0;
  for (const char* name : names) {
    int number = 0;
    std::from_chars(variable(name).begin(), variable(name).end(), number);
    largest = std::max(largest, number);
  }
  return largest;
}

/// Returns the least number of processes that the launchers' variables imply.
int launched_size() {
  const int last_rank = std::min(launched_rank(), INT_MAX - 1);
  return std::max(largest_of({"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}), last_rank + 1);
}

/// Returns Slurm's count of tasks, or 0 if another launcher started this process inside a Slurm job step.
int slurm_tasks() {
  const std::string_view job = variable("PMIX_NAMESPACE");
  const bool own = (job.empty() || job.starts_with("slurm")) && variable("PMI_ID").empty();
  return own ? largest_of({"SLURM_STEP_NUM_TASKS"}) : 0;
}

std::string module_path() {
  constexpr const char* name = "libgraphrun-mpi.so";
  if (!variable("GRAPHRUN_MPI").empty()) return std::filesystem::absolute(variable("GRAPHRUN_MPI"));
  std::error_code ignored;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
  return std::filesystem::exists(beside, ignored) ? beside.string() : name;
}

}  // namespace

bool under_launcher() {
  if (variable("GRAPHRUN_MPI") == "off") return false;
  if (launched_size() > 1) return true;
  // PMIx, Cray's PALS and Hydra with a port give the count only through MPI.
  const auto has = [](const char* name) { return !variable(name).empty(); };
  const bool uncounted = (has("PMIX_RANK") && !has("OMPI_COMM_WORLD_SIZE")) ||
                         (has("PMI_RANK") && !has("PMI_SIZE")) || has("PMI_PORT");
  return uncounted && slurm_tasks() != 1;
}

int launched_rank() { return largest_of({"PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"}); }

void require_launched_size(int size) {
  const int launched = std::max(launched_size(), slurm_tasks());
  if (size > 1 || launched == 1) return;
  refuse(
      "the launcher started at least {} processes, but MPI sees only this one: the module uses another MPI "
      "than the launcher's\n"
      "  docs/guide/mpi.md says how to build it for yours; GRAPHRUN_MPI=off runs each process by itself",
      launched);
}

Library& open_library() {
  const std::string path = module_path();
  // Open MPI's plug-ins look for its symbols among the global ones.
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (module == nullptr) {
    refuse(
        "an MPI launcher started graphrun, but its MPI module cannot be loaded: {}\n"
        "  `./dev build-mpi` builds it, and docs/guide/mpi.md says how to for another MPI\n"
        "  an installed module needs the folder of your MPI's libmpi.so.12 in LD_LIBRARY_PATH\n"
        "  GRAPHRUN_MPI=FILE names a module; GRAPHRUN_MPI=off runs each process by itself",
        printable(::dlerror()));
  }
  void* entry = ::dlsym(module, entry_name);
  if (entry == nullptr) refuse("{} is not the MPI module of this graphrun; build it again", printable(path));
  return *reinterpret_cast<Entry*>(entry)();
}

}  // namespace graphrun::mpi
// NOLINTEND(concurrency-mt-unsafe)
