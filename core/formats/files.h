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
  /// Reads a model of a later opset than graphrun knows as the newest, in place of refusing it.
  bool allow_newer_opset = false;
  /// If not null, it gets the path of each weight file that is opened.
  std::vector<std::filesystem::path>* opened = nullptr;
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
  /// `names` with the optional inputs, for a folder that has more files than `names`.
  Strings with_optional;
};

/// Where a file or a folder of values may lead, by a name or by a link, besides its own folder.
struct ValueFolders {
  std::vector<std::filesystem::path> allowed;
  std::filesystem::path model;  ///< Links in a test-data folder may lead into this model's folder.
};

/// Reads .npz, .safetensors, a .json file of values, or an ONNX test-data folder. A file of one
/// tensor (.npy, .pb) is taken if it names its tensor or `role` has exactly one name.
/// The values are copies. A member of a type that graphrun lacks is refused if `role` names it, and is
/// otherwise left out. Among outputs only text is left out, since any value of the graph can be expected.
std::vector<NamedValue> read_values(const std::filesystem::path& path, const TestDataRole& role = {},
                                    const ValueFolders& folders = {});

/// Reads the values of these variables, which stay in the file as weights do.
std::vector<NamedValue> read_checkpoint(const std::filesystem::path& path, const Strings& variables,
                                        const ValueFolders& folders = {});

/// The names of a folder's test_data_set_K folders, in the order of K. There are none for any other path, or
/// if the folder has files of that `prefix` itself.
Strings test_data_sets(const std::filesystem::path& path, const std::string& prefix);

/// Reads one tensor, from .npy, an ONNX TensorProto, or any file of values that holds exactly one.
LoadedValue read_value(const std::filesystem::path& path, const ValueFolders& folders = {});

/// Reads a literal or a tensor from JSON text, such as "[1,2]".
LoadedValue parse_value(std::string_view text, const ValueFolders& folders = {});

/// Refuses a path that write_values() would not take, and writes nothing.
void check_values_path(const std::filesystem::path& path);

/// Whether the format that `path` chooses can hold this type.
bool format_has(const std::filesystem::path& path, DType dtype);

/// Refuses, as write_values() would, names that the path's format cannot hold.
void check_value_names(const std::filesystem::path& path, const Strings& names);

/// Refuses, as write_values() would, a value of a type that the path's format lacks.
void check_value_type(const std::filesystem::path& path, std::string_view name, DType dtype);

/// Writes .npz, .safetensors or .json, whole or not at all.
void write_values(const std::filesystem::path& path, const NamedTensors& values);

}  // namespace graphrun
