#include "tests/cuda/fake/driver/machine.h"

#include <string_view>
#include <utility>

#include "tests/cuda/fake/driver/ledger.h"

namespace fake {
namespace {

thread_local int current = -1;

Machine& the_machine() {
  static Machine& machine = *new Machine;  // It outlives the static destructors.
  return machine;
}

void check_captures(const Machine& machine) {
  for (const std::shared_ptr<Capture>& capture : machine.captures) {
    const bool forbids = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
                         (capture->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL &&
                          capture->thread == std::this_thread::get_id());
    capture->invalidated |= forbids;
    require(!forbids, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "it is not allowed during a capture");
  }
}

void check_rules(const Machine& machine, const char* name, int rules) {
  const std::string_view function = name;
  if ((rules & counts_itself) == 0) {
    if ((rules & never_chosen) != 0) {
      count_call(name);
    } else if (must_fail(name)) {
      fail(function.find("Alloc") != std::string_view::npos ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN);
    }
  }
  require(machine.initialised || function == "cuInit", CUDA_ERROR_NOT_INITIALIZED,
          "cuInit has not succeeded");
  if ((rules & in_context) != 0) {
    require(current >= 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    require(machine.contexts[current].retains > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED,
            "the current context has been released");
  }
  const CUresult lost = machine.schedule.sticky_error();
  if (lost != CUDA_SUCCESS && (rules & (survives_loss | runs_despite_loss)) == 0) fail(lost);
  if (lost == CUDA_SUCCESS && (rules & outside_capture) != 0) check_captures(machine);
}

Task to_task(const Machine& machine, Work work) {
  Task task{.name = work.name, .device = machine.stream(work.stream).device};
  Footprint declared;
  for (const Access& access : work.accesses) {
    if (access.bytes == 0) continue;
    const auto address = reinterpret_cast<CUdeviceptr>(access.address);
    const std::shared_ptr<Allocation> allocation = machine.holder(address, access.bytes);
    require(!allocation->pinned && allocation->device == task.device, CUDA_ERROR_INVALID_VALUE,
            "it runs on device {}, and touches {}", task.device, machine.memory.describe(to_host(address)));
    task.resources.push_back(allocation);
    (access.writes ? declared.writes : declared.reads)
        .push_back({to_host(address), to_host(address) + access.bytes});
  }
  task.make_job = [run = std::make_shared<std::function<void()>>(std::move(work.run)), declared]() -> Job {
    return [run, declared](Footprint& footprint) {
      if (*run) (*run)();
      footprint = declared;
      return CUDA_SUCCESS;
    };
  };
  return task;
}

}  // namespace

uintptr_t new_handle() {
  static uintptr_t last = 0x1000;
  return last += 16;
}

Stream& Machine::stream(CUstream handle) const {
  require(handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD,
          CUDA_ERROR_INVALID_HANDLE, "it uses a default stream");
  return *streams.at(handle);
}

int Machine::device_of(CUcontext context) const {
  const size_t device =
      (reinterpret_cast<uintptr_t>(context) - reinterpret_cast<uintptr_t>(contexts.data())) / sizeof(Context);
  require(device < contexts.size() && contexts[device].retains > 0, CUDA_ERROR_INVALID_CONTEXT,
          "the context was released, or never retained");
  return static_cast<int>(device);
}

CUcontext Machine::context_of(int device) { return reinterpret_cast<CUcontext>(&contexts[device]); }

void Machine::make_current(int device) { current = device; }

std::shared_ptr<Allocation> Machine::holder(CUdeviceptr address, size_t bytes) const {
  const uintptr_t begin = to_host(address);
  std::shared_ptr<Allocation> allocation = memory.find(begin);
  require(allocation != nullptr && allocation->pinned != is_device_address(address), CUDA_ERROR_INVALID_VALUE,
          "{:#x} is {}", address,
          is_device_address(address) ? "in no live allocation" : "pageable or freed memory");
  const size_t room = allocation->begin + allocation->bytes - begin;
  if (bytes <= room) return allocation;
  throw Refusal{CUDA_ERROR_INVALID_VALUE,
                fmt::format("{} bytes go out of bounds from {}", bytes, memory.describe(begin))};
}

void Machine::require_idle(const Resource& resource) const {
  require(schedule.is_observed(resource.uses), CUDA_ERROR_INVALID_VALUE,
          "it is still in use by work whose end the host has not waited for");
}

void Machine::submit(Stream& stream, Task task) {
  auto shared = std::make_shared<const Task>(std::move(task));
  if (stream.capture == nullptr) return schedule.submit(stream.lane, std::move(shared));
  Capture& capture = *stream.capture;
  if (capture.invalidated) fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  capture.graph.nodes.push_back({std::move(shared), stream.branch, capture.tips[stream.branch]});
  capture.tips[stream.branch].tick(stream.branch);
}

CUresult call(const char* name, int rules, const std::function<void(Machine&)>& body, CUstream stream) {
  Machine& machine = the_machine();
  const std::scoped_lock lock(machine.mutex);
  try {
    check_rules(machine, name, rules);
    body(machine);
    return (rules & survives_loss) != 0 ? CUDA_SUCCESS : machine.schedule.sticky_error();
  } catch (const Refusal& refusal) {
    if (!refusal.violation.empty()) violation(fmt::format("{}: {}", name, refusal.violation));
    const auto found = machine.streams.all().find(stream);
    if (found != machine.streams.all().end() && found->second->capture)
      found->second->capture->invalidated = true;
    return refusal.result;
  }
}

// What the fakes of the libraries call.

int current_device() { return current; }

int device_of(CUstream stream) {
  int device = -1;
  call("a library", counts_itself | survives_loss, [&](Machine& m) { device = m.stream(stream).device; });
  return device;
}

bool is_capturing(CUstream stream) {
  bool capturing = false;
  call("a library", counts_itself | survives_loss,
       [&](Machine& m) { capturing = !!m.stream(stream).capture; });
  return capturing;
}

void* host_view(const void* address) { return to_pointer(to_host(reinterpret_cast<CUdeviceptr>(address))); }

CUresult enqueue(Work work) {
  const std::string name = work.name;
  CUstream stream = work.stream;
  const auto body = [&](Machine& m) { m.submit(m.stream(stream), to_task(m, std::move(work))); };
  return call(name.c_str(), counts_itself, body, stream);
}

CUresult enqueue_together(std::vector<Work> members) {
  return call("a collective", counts_itself, [&](Machine& m) {
    std::vector<size_t> lanes;
    std::vector<Task> tasks;
    for (Work& member : members) {
      const Stream& stream = m.stream(member.stream);
      require(stream.capture == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the fake cannot capture it");
      require(std::ranges::count(lanes, stream.lane) == 0, CUDA_ERROR_INVALID_VALUE,
              "two members are on one stream, so neither can ever run");
      lanes.push_back(stream.lane);
      tasks.push_back(to_task(m, std::move(member)));
    }
    for (size_t i = 0; i < lanes.size(); ++i) {
      m.schedule.submit(lanes[i], std::make_shared<const Task>(std::move(tasks[i])));
    }
    m.schedule.tie(lanes);
  });
}

}  // namespace fake
