// What is kept, and what is made again, as the shapes of a staged graph change from step to step.
#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>

#include "tests/support/trial.h"

namespace graphrun::testing {
namespace {

class CountingDevice final : public Device {
 public:
  CountingDevice(std::unique_ptr<Device> device, int& compiled)
      : device_(std::move(device)), compiled_(compiled) {}

  const DeviceSpec& spec() const override { return device_->spec(); }
  Memory allocate(int64_t bytes) override { return device_->allocate(bytes); }

  std::unique_ptr<Kernel> compile(const KernelRequest& request, Parallel& parallel) override {
    ++compiled_;
    return device_->compile(request, parallel);
  }

 private:
  std::unique_ptr<Device> device_;
  int& compiled_;
};

/// Three stages. In step t the second sums t mod `first` numbers, and the third t mod `second`.
std::string two_selections(int first, int second) {
  return fmt::format(R"({{
    "variables": [{{"name": "steps", "value": 0}}],
    "nodes": [
      {{"name": "t", "op": "AssignAdd", "inputs": ["steps", 1]}},
      {{"name": "range", "op": "Range", "inputs": [0, 64, 1]}},
      {{"name": "m", "op": "Mod", "inputs": ["t", {}]}},
      {{"name": "below_m", "op": "Less", "inputs": ["range", "m"]}},
      {{"name": "some", "op": "Compress", "inputs": ["range", "below_m"]}},
      {{"name": "sum", "op": "ReduceSum", "inputs": ["some"]}},
      {{"name": "raised", "op": "Add", "inputs": ["range", "sum"]}},
      {{"name": "n", "op": "Mod", "inputs": ["t", {}]}},
      {{"name": "below_n", "op": "Less", "inputs": ["range", "n"]}},
      {{"name": "others", "op": "Compress", "inputs": ["raised", "below_n"]}},
      {{"name": "y", "op": "ReduceSum", "inputs": ["others"]}}],
    "outputs": ["y"]}})",
                     first, second);
}

class Stepper {
 public:
  Stepper(int first, int second)
      : first_(first),
        second_(second),
        workload_(parse_json_model(two_selections(first, second), "g"), {}, log_) {
    machine_.open = [this, open = machine_.open](const DeviceSpec& spec) {
      return std::make_unique<CountingDevice>(open(spec), compiled_);
    };
    session_.emplace(workload_, machine_, setup_.plan, RunOptions(), log_);
  }

  /// Returns how many kernels these steps compiled.
  int run(int steps, Recorder* recorder = nullptr) {
    compiled_ = 0;
    const Measurement timed = time_steps(*session_, {.steps = steps}, recorder);
    steps_ += steps;
    const int m = steps_ % first_;
    const int n = steps_ % second_;
    CHECK(timed.last_step->values(workload_.selection.fetches)[0].tensor.integer_at(0) ==
          n * (n - 1) / 2 + n * (m * (m - 1) / 2));
    return compiled_;
  }

 private:
  int first_;
  int second_;
  int steps_ = 0;
  int compiled_ = 0;
  Setup setup_ = serial_setup(2);
  Machine machine_ = machine_for(setup_);
  DecisionLog log_{false};
  Workload workload_;
  std::optional<Session> session_;
};

TEST_CASE("a stage's plan is found again whichever plan ran before it") {
  Stepper stepper(5, 7);
  CHECK(stepper.run(7) > 0);
  for (int step = 0; step < 5 * 7; ++step) CHECK(stepper.run(1) == 0);
}

TEST_CASE("a plan that was dropped and is made again adds nothing to a recording") {
  constexpr int shapes = PlanCache::most_plans + 2;
  const auto sites_after = [&](int rounds) {
    Stepper stepper(shapes, 1);
    Recorder recorder(1, 0);
    stepper.run(rounds * shapes, &recorder);
    CHECK(stepper.run(shapes - 1) > 0);
    return recorder.sites().size();
  };
  CHECK(sites_after(3) == sites_after(1));
}

}  // namespace
}  // namespace graphrun::testing
