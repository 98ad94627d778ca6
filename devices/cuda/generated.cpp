#include "devices/cuda/generated.h"

#include <utility>

namespace graphrun::cuda {

struct GeneratedKernels::Module {
  Owned<CUmodule> handle;
  std::map<std::string, CUfunction> functions;  ///< Each is null until the module is linked.
};

namespace {

class GeneratedKernel final : public GpuKernel {
 public:
  GeneratedKernel(Gpu& gpu, Source source, std::shared_ptr<GeneratedKernels::Module> module)
      : gpu_(gpu),
        source_(std::move(source)),
        module_(std::move(module)),
        first_check_(gpu.alarm().enrol(source_.checks)) {
    for (const Dispatch& dispatch : source_.dispatches) {
      functions_.push_back(&module_->functions[dispatch.entry]);
      values_.resize(std::max(values_.size(), dispatch.arguments.size()));
    }
    for (uint64_t& value : values_) parameters_.push_back(&value);
  }

  GeneratedKernel(const GeneratedKernel&) = delete;
  GeneratedKernel& operator=(const GeneratedKernel&) = delete;
  ~GeneratedKernel() override { gpu_.alarm().withdraw(first_check_); }

  std::string name() const override { return source_.name; }
  int64_t scratch_bytes() const override { return source_.scratch_bytes; }

  void enqueue(std::byte* const* buffers, const Queue& queue) override {
    for (Check& check : source_.checks) check.origin = check.origin ? check.origin : queue.origin;
    for (size_t k = 0; k < source_.dispatches.size(); ++k) {
      const auto& [entry, grid, block, arguments] = source_.dispatches[k];
      for (size_t i = 0; i < arguments.size(); ++i) values_[i] = value_of(arguments[i], buffers, queue);
      gpu_.context().check(
          gpu_.driver().cuLaunchKernel(*functions_[k], grid[0], grid[1], grid[2], block[0], block[1],
                                       block[2], 0, queue.stream, parameters_.data(), nullptr),
          "launch its kernel");
    }
  }

 private:
  uint64_t value_of(int argument, std::byte* const* buffers, const Queue& queue) const {
    switch (argument) {
      case Dispatch::scratch: return to_device_pointer(queue.scratch);
      case Dispatch::status: return to_device_pointer(gpu_.alarm().status());
      case Dispatch::first_check: return first_check_;
      default: return to_device_pointer(buffers[argument]);
    }
  }

  Gpu& gpu_;
  Source source_;
  std::shared_ptr<GeneratedKernels::Module> module_;
  uint64_t first_check_;
  std::vector<const CUfunction*> functions_;
  std::vector<uint64_t> values_;  ///< The driver copies them during the launch.
  std::vector<void*> parameters_;
};

}  // namespace

std::unique_ptr<GpuKernel> GeneratedKernels::make(const KernelRequest& request) {
  Source source = generate(request);
  std::weak_ptr<Module>& known = modules_[std::exchange(source.text, {})];
  std::shared_ptr<Module> module = known.lock();
  if (!module) known = module = std::make_shared<Module>();
  return std::make_unique<GeneratedKernel>(gpu_, std::move(source), std::move(module));
}

void GeneratedKernels::link(Parallel& parallel, int threads) {
  struct Pending {
    const std::string& text;
    std::shared_ptr<Module> module;
    std::string cubin;
  };
  std::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Pending> pending;
  for (const auto& [text, known] : modules_) {
    std::shared_ptr<Module> module = known.lock();
    if (!module->handle && !module->functions.empty()) pending.push_back({text, std::move(module)});
  }
  if (pending.empty()) return;
  parallel.run(std::ssize(pending), threads, [&](int64_t part, int /*lane*/) {
    pending[part].cubin = compiler_.cubin(pending[part].text, architecture_);
  });
  Context& context = gpu_.context();
  context.bind();
  for (const auto& [text, module, cubin] : pending) {
    CUmodule handle = nullptr;
    context.check(gpu_.driver().cuModuleLoadData(&handle, cubin.data()), "load a kernel");
    module->handle = context.own(handle, gpu_.driver().cuModuleUnload);
    for (auto& [entry, function] : module->functions)
      context.check(gpu_.driver().cuModuleGetFunction(&function, handle, entry.c_str()), "load a kernel");
  }
}

}  // namespace graphrun::cuda
