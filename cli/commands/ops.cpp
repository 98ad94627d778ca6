#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/json.h"
#include "core/formats/onnx/bodies.h"
#include "core/model/structural.h"
#include "core/ops/operators.h"
#include "devices/cpu/cpu_device.h"
#include "devices/sim/sim_device.h"

namespace graphrun::cli {
namespace {

DTypes types_on(const DeviceSpec& device, const OperatorSummary& op) {
  DTypes types = op.types;
  if (op.product) types.bits &= device.matmul_types.bits;
  return types;
}

Strings names_of(DTypes types) {
  Strings names;
  for (const DTypeInfo& entry : dtype_table) {
    if (types.contains(entry.dtype)) names.emplace_back(entry.name);
  }
  return names;
}

}  // namespace

int execute(const OpsCommand& options) {
  std::vector<OperatorSummary> ops = list_operators();
  for (const StructuralOperator& op : structural_operators()) ops.push_back({op.name, op.family, all_types});
  const std::vector<OnnxBodySummary> bodies = list_onnx_bodies();
  for (const OnnxBodySummary& body : bodies) {
    if (std::ranges::count(ops, body.op, &OperatorSummary::name) == 0)
      ops.push_back(
          {.name = body.op, .family = "function", .types = body.types, .first_opset = body.first_opset});
  }
  std::ranges::sort(ops, {}, &OperatorSummary::name);
  const DeviceSpec cpu = cpu::spec(0, "");
  const DeviceSpec gpu = sim::spec(0);
  Json json;
  Table table("llrll");
  table.add({"operator", "family", "from opset", "types on the CPU", "on a simulated GPU"});
  for (const OperatorSummary& op : ops) {
    const DTypes on_cpu = types_on(cpu, op);
    const DTypes on_gpu = types_on(gpu, op);
    json["ops"].push_back({{"name", op.name},
                           {"family", op.family},
                           {"first_opset", op.first_opset},
                           {"types", {{"cpu", names_of(on_cpu)}, {"simulated_gpu", names_of(on_gpu)}}}});
    table.add({std::string(op.name), std::string(op.family), std::to_string(op.first_opset),
               to_string(on_cpu), on_gpu.bits == on_cpu.bits ? "the same" : to_string(on_gpu)});
  }
  if (options.json) {
    print_json(json);
  } else {
    table.print("");
  }
  return status::success;
}

}  // namespace graphrun::cli
