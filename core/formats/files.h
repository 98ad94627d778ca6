// Files in, files out. A file's format is told by its content; an output's, by its extension.
// Every error starts with the file's name.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/model/model.h"

namespace graphrun {

struct OperatorCatalog;

struct ReadOptions {
  /// Where a model may name weight files, besides its own folder.
  std::vector<std::filesystem::path> allowed_folders;
  /// With it, the refusal of an ONNX model also counts the operators that are not supported.
  const OperatorCatalog* catalog = nullptr;
  /// If not null, it gets the path of each weight file that is opened.
  std::vector<std::filesystem::path>* opened = nullptr;
  /// Reads a model of a later opset than graphrun knows as the newest, in place of refusing it.
  bool allow_newer_opset = false;
};

/// Reads a JSON graph or an ONNX model. With `problems`, whatever the reader can step over is listed
/// there instead of thrown; a faulty node is then kept with an empty `op`, so that its name resolves.
Model read_model(const std::filesystem::path& path, const ReadOptions& options = {},
                 std::vector<std::string>* problems = nullptr);

/// The same for a JSON graph held in memory. `path` names it in messages and locates its weights.
Model parse_json_model(std::string_view text, const std::filesystem::path& path,
                       const ReadOptions& options = {}, std::vector<std::string>* problems = nullptr);

/// A JSON literal has no type until it meets the input or output that it is for.
using LoadedValue = std::variant<Tensor, Literal>;

struct NamedValue {
  std::string name;
  LoadedValue value;
};

/// Which files of an ONNX test-data folder to read (input_K.pb or output_K.pb), and the names of the
/// graph's inputs or outputs in order, for files whose tensors carry none.
struct TestDataRole {
  std::string prefix = "input";
  Strings names;
};

/// Reads .npz, .safetensors, a .json file of values, or an ONNX test-data folder. A file of one
/// tensor (.npy, .pb) is taken if it names its tensor or `role` has exactly one name.
std::vector<NamedValue> read_values(const std::filesystem::path& path, const TestDataRole& role = {});

/// Reads one tensor, from .npy, an ONNX TensorProto, or any file of values that holds exactly one.
LoadedValue read_value(const std::filesystem::path& path);

/// Reads a literal or a tensor from JSON text, such as "[1,2]".
LoadedValue parse_value(std::string_view text);

/// Refuses a path that write_values() would not take, and writes nothing.
void check_values_path(const std::filesystem::path& path);

/// Refuses, as write_values() would, a value of a type that the path's format lacks.
void check_value_type(const std::filesystem::path& path, std::string_view name, DType dtype);

/// Writes .npz, .safetensors or .json, whole or not at all.
void write_values(const std::filesystem::path& path, const NamedTensors& values);

}  // namespace graphrun
