#include "core/formats/files.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <system_error>
#include <utility>

#include "core/base/text.h"
#include "core/formats/detect.h"
#include "core/formats/json_values.h"
#include "core/formats/model_readers.h"
#include "core/formats/numpy.h"
#include "core/formats/onnx_tensor.h"
#include "core/formats/safetensors.h"
#include "core/model/census.h"
#include "core/model/structural.h"

namespace graphrun {
namespace {

namespace fs = std::filesystem;

using NamedValues = std::vector<NamedValue>;

/// Runs `read(weights, problems)`, and hands its problems to the caller or throws the first.
template <typename Read>
Model read_model_with(const fs::path& path, const ReadOptions& options, Strings* listed, Read read) {
  WeightFiles weights(path, options);
  Problems problems;
  Model model = in_file(path, [&] { return read(weights, problems); });
  for (const LineError& problem : problems) {
    if (listed == nullptr) throw located(problem, path);
    listed->emplace_back(located(problem, path).what());
  }
  model.file = printable(path.string());
  if (model.name.empty()) model.name = path.stem().string();
  return model;
}

/// No two operators differ only in letter case, so a graph that is written by hand may use any.
void respell_operators(ModelGraph& graph, const OperatorCatalog& catalog) {
  for (ModelNode& node : graph.nodes) {
    for_each_subgraph(node, [&](ModelGraph& inner) { respell_operators(inner, catalog); });
    if (std::ranges::binary_search(catalog.names, std::string_view(node.op))) continue;
    const std::string typed = lower_case(node.op);
    const auto adopt = [&](std::string_view name) {
      if (name.size() == typed.size() && lower_case(name) == typed) node.op = name;
    };
    std::ranges::for_each(catalog.names, adopt);
    std::ranges::for_each(structural_operators(), adopt, &StructuralOperator::name);
  }
}

/// Whoever brings a model that cannot run should learn at once all that stands in the way.
void refuse_several(const Model& model, const Problems& problems, const OperatorCatalog* catalog) {
  Census census;
  for (const LineError& problem : problems) {
    const std::string_view message = problem.what();
    census.add(message.substr(problem.cause_start),
               message.substr(0, message.rfind(':', problem.cause_start - 1)));
  }
  if (catalog != nullptr) census.add_nodes(model, *catalog);
  census.refuse_several();
}

NamedValues to_values(NamedTensors tensors) {
  NamedValues values;
  for (NamedTensor& entry : tensors) values.push_back({std::move(entry.name), std::move(entry.tensor)});
  return values;
}

/// A value that the file does not name has an empty name.
NamedValues read_file_values(const fs::path& path) {
  const FileBytes bytes = FileBytes::open(path);
  WeightFiles weights(path);
  return in_file(path, [&] {
    switch (detect_format(bytes.text)) {
      case Format::json: return as_values(parse_json(bytes.text), weights);
      case Format::npy: return to_values({{"", read_npy(bytes)}});
      case Format::zip: return to_values(read_npz(bytes));
      case Format::safetensors: return to_values(read_safetensors(bytes));
      case Format::protobuf: return to_values({{onnx_tensor_name(bytes), read_onnx_tensor(bytes, weights)}});
    }
    GRAPHRUN_UNREACHABLE();
  });
}

NamedValue read_only_value(const fs::path& path) {
  NamedValues values = read_file_values(path);
  if (values.size() == 1) return std::move(values[0]);
  refuse("{}: it holds {}, where one is wanted", printable(path.string()),
         count_of(std::ssize(values), "value"));
}

/// The files PREFIX_K.pb of a folder, by K.
std::map<size_t, fs::path> numbered_files(const fs::path& folder, const std::string& prefix) {
  std::map<size_t, fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with(prefix + '_')) continue;
    size_t number = 0;
    const auto [rest, status] =
        std::from_chars(name.data() + prefix.size() + 1, name.data() + name.size(), number);
    if (status == std::errc() && std::string_view(rest) == ".pb") files.emplace(number, entry->path());
  }
  if (error) refuse("{}: cannot read it: {}", printable(folder.string()), error.message());
  return files;
}

NamedValues read_test_data(const fs::path& folder, const TestDataRole& role) {
  const std::map<size_t, fs::path> files = numbered_files(folder, role.prefix);
  if (files.empty()) {
    std::error_code ignored;
    const fs::path first_set = folder / "test_data_set_0";
    if (fs::is_directory(first_set, ignored)) return read_test_data(first_set, role);
    // The folder of a model without inputs holds only its outputs.
    if (role.names.empty() && !numbered_files(folder, "output").empty()) return {};
    refuse("{}: the folder holds no {}_0.pb", printable(folder.string()), role.prefix);
  }
  NamedValues values;
  for (const auto& [number, path] : files) {
    NamedValue& value = values.emplace_back(read_only_value(path));
    if (!value.name.empty()) continue;
    if (number >= role.names.size()) {
      refuse("{}: its tensor has no name, and the graph has only {}", printable(path.string()),
             count_of(std::ssize(role.names), role.prefix));
    }
    value.name = role.names[number];
  }
  return values;
}

using Writer = void (*)(AtomicFile&, const NamedTensors&);

Writer writer_for(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".npz") return write_npz;
  if (extension == ".safetensors") return write_safetensors;
  if (extension == ".json") return write_json_values;
  refuse("{}: the name must end in .npz, .safetensors or .json, to choose the format",
         printable(path.string()));
}

}  // namespace

Model read_model(const fs::path& path, const ReadOptions& options, Strings* problems) {
  const FileBytes bytes = FileBytes::open(path);
  return read_model_with(path, options, problems, [&](WeightFiles& weights, Problems& found) {
    switch (detect_format(bytes.text)) {
      case Format::json: {
        Model model = read_json_model(bytes.text, weights, found);
        if (options.catalog != nullptr) respell_operators(model.graph, *options.catalog);
        return model;
      }
      case Format::protobuf: {
        Model model = read_onnx_model(bytes, weights, found);
        if (problems == nullptr && !found.empty()) refuse_several(model, found, options.catalog);
        return model;
      }
      case Format::zip: refuse("it is a zip archive, such as .npz or a PyTorch checkpoint, not JSON or ONNX");
      case Format::npy:
      case Format::safetensors: refuse("it holds only tensors, not a graph in JSON or ONNX");
    }
    GRAPHRUN_UNREACHABLE();
  });
}

Model parse_json_model(std::string_view text, const fs::path& path, const ReadOptions& options,
                       Strings* problems) {
  return read_model_with(path, options, problems, [&](WeightFiles& weights, Problems& found) {
    return read_json_model(text, weights, found);
  });
}

NamedValues read_values(const fs::path& path, const TestDataRole& role) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return read_test_data(path, role);
  NamedValues values = read_file_values(path);
  if (values.size() == 1 && values[0].name.empty()) {
    if (role.names.size() != 1) {
      refuse("{}: its tensor has no name, and the graph has {}; use a file with names, such as .npz",
             printable(path.string()), count_of(std::ssize(role.names), role.prefix));
    }
    values[0].name = role.names[0];
  }
  return values;
}

LoadedValue read_value(const fs::path& path) { return read_only_value(path).value; }

LoadedValue parse_value(std::string_view text) {
  // A shell takes the quotes off "nan" and "inf".
  const std::string word = lower_case(text);
  if (word == "nan" || word == "inf" || word == "-inf") return as_literal({word});
  WeightFiles weights({});
  return as_value(parse_json(text), {weights});
}

void check_values_path(const fs::path& path) {
  writer_for(path);
  check_writable(path);
}

void write_values(const fs::path& path, const NamedTensors& values) {
  const Writer write = writer_for(path);
  AtomicFile file(path);
  try {
    check_unique_names(values);
    write(file, values);
  } catch (const Error& error) {
    if (error.fault() != Fault::bad_input) throw;  // A failed write has named the file already.
    throw located(error, path);
  }
  file.commit();
}

}  // namespace graphrun
