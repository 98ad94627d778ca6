#include "core/formats/detect.h"

#include <simdutf.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/error.h"

namespace graphrun {
namespace {

using namespace std::string_view_literals;

/// Each entry gives a signature, and says what a file that starts with it is.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> foreign_files = {{
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {"\x89HDF", "an HDF5 file; export models to ONNX, and arrays to .npz"},
    {"\x80\x02", "a Python pickle; export models to ONNX, and arrays to .npz"},
    {"\x80\x04", "a Python pickle; export models to ONNX, and arrays to .npz"},
    {"GGUF", "a GGUF file; export the model to ONNX"},
    {"```", "Markdown; remove the ``` lines around the JSON"},
    {"<", "HTML or XML; if it was downloaded, the address may have led to a web page"},
}};

/// A safetensors file starts with a 64-bit length that is under 4 GiB, and then a JSON object.
bool is_safetensors(std::string_view contents) {
  return contents.size() >= 10 && contents.substr(4, 5) == "\0\0\0\0{"sv &&
         "\"} \t\r\n"sv.find(contents[9]) != std::string_view::npos;
}

/// A protobuf message starts with small tags, which are control characters. UTF-16 and UTF-32 without a mark
/// count as text, so that the JSON parser says what is wrong with them.
bool is_text(std::string_view contents) {
  const auto control = [](uint8_t c) { return c != 0 && c < ' ' && c != '\t' && c != '\n' && c != '\r'; };
  const size_t examined = contents.substr(0, 2).find('\0') == std::string_view::npos ? 16 : 2;
  return simdutf::BOM::check_bom(contents.data(), contents.size()) != simdutf::unspecified ||
         std::ranges::none_of(contents.substr(0, examined), control);
}

}  // namespace

void reject_lfs_pointer(std::string_view contents) {
  constexpr size_t largest_pointer = 1024;
  if (contents.size() <= largest_pointer && contents.starts_with("version ") &&
      contents.find("oid sha256:") != std::string_view::npos) {
    refuse("it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  }
}

Format detect_format(std::string_view contents) {
  if (contents.empty()) refuse("it is empty");
  if (is_safetensors(contents)) return Format::safetensors;
  if (contents.starts_with("\x93NUMPY")) return Format::npy;
  if (contents.starts_with("PK\x03\x04") || contents.starts_with("PK\x05\x06") ||
      contents.starts_with("PK\x06\x06")) {
    return Format::zip;
  }
  reject_lfs_pointer(contents);
  for (const auto& [signature, what] : foreign_files) {
    if (contents.starts_with(signature)) refuse("it is {}", what);
  }
  return is_text(contents) ? Format::json : Format::protobuf;
}

}  // namespace graphrun
