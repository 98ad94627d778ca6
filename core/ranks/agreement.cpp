#include "core/ranks/agreement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "core/base/hash.h"
#include "core/base/read_files.h"
#include "core/ir/printer.h"

namespace graphrun {
namespace {

constexpr std::string_view same_command = "give every rank the same graph and flags";

/// Packs the type of a tensor, or that there is none.
Packer header_of(const Tensor& tensor) {
  Packer header;
  if (tensor) header(tensor.dtype(), tensor.shape());
  return header;
}

Tensor empty_like(std::string_view header) {
  Unpacker fields(header);
  const auto dtype = fields.take<DType>();
  return {dtype, fields.take<Shape>()};
}

std::span<std::byte> bytes_of(Tensor& tensor) {
  return {tensor.mutable_data(), static_cast<size_t>(tensor.byte_size())};
}

std::string fingerprint_of(const Plan& plan) {
  std::vector<std::string> names;
  for (const DeviceSpec& device : plan.devices) names.push_back(label_of(device));
  Packer packed;
  packed(to_string(plan.program, names));
  for (const Variable& variable : plan.program.variables) packed(variable.device, variable.byte_size());
  for (const RegionId region : plan.segment_ids()) {
    const Segment& segment = plan.segment(region);
    for (const Task& task : segment.schedule.tasks)
      packed(task.kind, task.device, task.stream, task.nodes, task.predecessors, task.cost_us);
    packed(segment.memory.offsets, segment.memory.bytes);
  }
  return packed.bytes();
}

}  // namespace

std::vector<std::string> all_gather(Ranks& ranks, std::string_view topic, const Packer& own) {
  std::vector<std::string> said = ranks.all_gather(fmt::format("{}\n{}", topic, own.bytes()));
  const auto topic_of = [](const std::string& text) { return text.substr(0, text.find('\n')); };
  for (size_t rank = 1; rank < said.size(); ++rank) {
    if (topic_of(said[rank]) == topic_of(said[0])) continue;
    refuse("rank 0 has come to {}, and rank {} to {}; {}", topic_of(said[0]), rank, topic_of(said[rank]),
           same_command);
  }
  for (std::string& text : said) text.erase(0, topic.size() + 1);
  return said;
}

void require_same(Ranks& ranks, std::string_view what, std::string_view text, std::string_view advice) {
  const std::vector<std::string> said = all_gather(ranks, what, Packer()(hash_text(text)));
  const auto other = std::ranges::find_if(said, [&](const std::string& hash) { return hash != said[0]; });
  if (other == said.end()) return;
  refuse("ranks 0 and {} differ in {} (hash {:016x} against {:016x}); {}", other - said.begin(), what,
         Unpacker(said[0]).take<uint64_t>(), Unpacker(*other).take<uint64_t>(), advice);
}

void require_same_model(Ranks& ranks) {
  std::vector<ReadFile> files = files_read();
  std::erase_if(files, [](const ReadFile& file) {
    return file.use != FileUse::model && file.use != FileUse::checkpoint;
  });
  Packer stamps;
  for (const ReadFile& file : files) stamps(file.stamp, file.hash.value_or(0));
  const std::vector<std::string> said =
      all_gather(ranks, "the model's files", Packer()(hash_text(stamps.bytes())));
  if (std::ranges::count(said, said[0]) == std::ssize(said)) return;
  Packer contents;
  for (const ReadFile& file : files) contents(hash_contents(file));
  require_same(ranks, "the graph, its weights or its checkpoint", contents.bytes(),
               "give every rank the same files, or set GRAPHRUN_MPI=off to run each process by itself");
}

void require_same_plan(Ranks& ranks, const Plan& plan) {
  if (ranks.size() > 1) require_same(ranks, "the plan", fingerprint_of(plan), same_command);
}

bool broadcast(Ranks& ranks, bool answer) {
  ranks.broadcast(std::as_writable_bytes(std::span(&answer, 1)));
  return answer;
}

bool any_of_ranks(Ranks& ranks, bool answer) {
  return std::ranges::any_of(all_gather(ranks, "a vote", Packer()(answer)),
                             [](const std::string& said) { return Unpacker(said).take<bool>(); });
}

std::optional<double> agree_on_handoff(Ranks& ranks, std::optional<double> measured_us) {
  for (const std::string& said : all_gather(ranks, "the cost of a hand-off", Packer()(measured_us)))
    measured_us = std::max(measured_us, Unpacker(said).take<std::optional<double>>());
  return measured_us;
}

std::map<NodeKey, double> pool_times(Ranks& ranks, std::map<NodeKey, double> measured_us) {
  for (const std::string& said : all_gather(ranks, "the nodes' times", Packer()(measured_us)))
    measured_us.merge(Unpacker(said).take<std::map<NodeKey, double>>());
  return measured_us;
}

std::map<OriginId, uint64_t> largest_of_ranks(Ranks& ranks, std::map<OriginId, uint64_t> counts) {
  for (const std::string& said : all_gather(ranks, "the counts of draws", Packer()(counts))) {
    for (const auto& [id, count] : Unpacker(said).take<std::map<OriginId, uint64_t>>())
      counts[id] = std::max(counts[id], count);
  }
  return counts;
}

Tensor broadcast(Ranks& ranks, Tensor tensor) {
  if (ranks.size() == 1) return tensor;
  const std::string header = all_gather(ranks, "a value that all need", header_of(tensor))[0];
  if (!ranks.is_first()) tensor = empty_like(header);
  // Rank 0 only reads its bytes.
  ranks.broadcast({const_cast<std::byte*>(tensor.raw().data()), tensor.raw().size()});
  return tensor;
}

Tensor gather_to_first(Ranks& ranks, Tensor tensor) {
  const std::vector<std::string> headers = all_gather(ranks, "a result", header_of(tensor));
  const auto found = std::ranges::find_if_not(headers, &std::string::empty);
  const auto holder = static_cast<int>(found - headers.begin());
  if (found == headers.end() || holder == 0) return tensor;
  if (ranks.rank() == holder) ranks.send(0, tensor.raw());
  if (!ranks.is_first()) return tensor;
  tensor = empty_like(*found);
  ranks.receive(holder, bytes_of(tensor));
  return tensor;
}

void announce_inputs(Ranks& ranks, const Model& model, WorkloadOptions& options) {
  options.sharer = [&ranks](Inputs& inputs, size_t index) {
    return broadcast(ranks, ranks.is_first() ? inputs.value(index) : Tensor());
  };
  Packer own;
  for (const GivenInput& input : options.inputs) {
    const auto* literal = std::get_if<Literal>(&input.value);
    own(input.name, input.source,
        literal != nullptr ? literal->shape : std::get<Tensor>(input.value).shape());
  }
  const std::string said = all_gather(ranks, "the inputs", own)[0];
  for (Unpacker fields(said); !ranks.is_first() && !fields.empty();) {
    GivenInput& input = options.inputs.emplace_back();
    fields(input.name, input.source);
    const auto declared = std::ranges::find(model.inputs, input.name, &ModelInput::name);
    input.value = Tensor::deferred(declared != model.inputs.end() ? declared->dtype : DType::float32,
                                   fields.take<Shape>(), []() -> Tensor { GRAPHRUN_UNREACHABLE(); });
  }
}

Strings broadcast(Ranks& ranks, const Strings& names) {
  const std::string said = all_gather(ranks, "a list of names", Packer()(names))[0];
  return Unpacker(said).take<Strings>();
}

}  // namespace graphrun
