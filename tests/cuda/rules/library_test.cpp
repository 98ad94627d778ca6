// The fakes of cuBLASLt, cuDNN and NCCL round as the real ones may, and refuse what they refuse.

#include <cublasLt.h>
#if __has_include(<cudnn_graph.h>)
#include <cudnn_graph.h>
#endif
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <bit>

#include "tests/cuda/rules/rig.h"

#define CALL(function) faked.find<decltype(function)>(#function)

namespace graphrun::cuda {
namespace {

using Catch::Matchers::ContainsSubstring;

/// float32 holds it, and TF32 rounds it to 1.
constexpr float fine = 1 + 0x1p-15F;

/// `x` is full of `fine`.
struct LibraryRig : Rig {
  LibraryRig() {
    if (!is_fake()) SKIP("this is a real GPU");
    fill(a, x, std::bit_cast<uint32_t>(fine));
  }

  float first_of(CUdeviceptr address) { return std::bit_cast<float>(fetch(a, address)); }
};

TEST_CASE_METHOD(LibraryRig, "cuBLASLt rounds to TF32 only if asked, and holds its caller to the heuristic",
                 "[fake]") {
  const SharedLibrary faked("libcublasLt.so.13");
  const bool tf32 = GENERATE(false, true);
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t square = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  CALL(cublasLtCreate)(&handle);
  CALL(cublasLtMatmulDescCreate)(&operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                 CUDA_R_32F);
  CALL(cublasLtMatrixLayoutCreate)(&square, CUDA_R_32F, 4, 4, 4);
  CALL(cublasLtMatmulPreferenceCreate)(&preference);
  const auto allow = CALL(cublasLtMatmulPreferenceSetAttribute);
  const uint64_t limit = 256;
  CHECK(allow(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &limit, 4) ==
        CUBLAS_STATUS_INVALID_VALUE);
  CHECK_THAT(violations(), ContainsSubstring("takes 8 bytes"));
  allow(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &limit, 8);
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  CALL(cublasLtMatmulAlgoGetHeuristic)(handle, operation, square, square, square, square, preference, 1,
                                       &choice, &found);
  const auto multiply = [&](CUdeviceptr factor, CUdeviceptr workspace, size_t size) {
    const float one = 1;
    const float zero = 0;
    CALL(cublasLtMatmul)(handle, operation, &one, from_device_pointer(factor), square, from_device_pointer(x),
                         square, &zero, nullptr, square, from_device_pointer(y), square, &choice.algo,
                         from_device_pointer(workspace), size, a);
    return violations();
  };

  CHECK_THAT(multiply(x + 16, y + 256, limit), ContainsSubstring("A is less aligned"));
  CHECK_THAT(multiply(y, y + 256, limit), ContainsSubstring("overlaps"));
  CHECK_THAT(multiply(x, y + 128, limit), ContainsSubstring("not aligned to 256"));
  CHECK_THAT(multiply(x, y + 256, 16), ContainsSubstring("too small"));
  CHECK(multiply(x, y + 256, limit).empty());
  CHECK(first_of(y) == (tf32 ? 4 : 4 * fine * fine));
  CHECK(host[256 / 4] == 0xffffffff);  // The workspace.

  CALL(cublasLtMatmulPreferenceDestroy)(preference);
  CALL(cublasLtMatrixLayoutDestroy)(square);
  CALL(cublasLtMatmulDescDestroy)(operation);
  CALL(cublasLtDestroy)(handle);
}

#if __has_include(<cudnn_graph.h>)

struct CudnnRig : LibraryRig {
  struct Attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    std::vector<int64_t> values;  ///< One narrower value is the low bytes of the first.
  };

  CudnnRig() { CALL(cudnnCreate)(&handle); }
  CudnnRig(const CudnnRig&) = delete;
  CudnnRig& operator=(const CudnnRig&) = delete;
  ~CudnnRig() {
    for (void* descriptor : made) CALL(cudnnBackendDestroyDescriptor)(descriptor);
    CALL(cudnnDestroy)(handle);
  }

  /// 0 if it cannot be finalised.
  int64_t make(cudnnBackendDescriptorType_t type, const std::vector<Attribute>& attributes) {
    void*& descriptor = made.emplace_back();
    CALL(cudnnBackendCreateDescriptor)(type, &descriptor);
    for (const auto& [name, element, values] : attributes) {
      CALL(cudnnBackendSetAttribute)(descriptor, name, element, std::ssize(values), values.data());
    }
    return CALL(cudnnBackendFinalize)(descriptor) == CUDNN_STATUS_SUCCESS ? std::bit_cast<int64_t>(descriptor)
                                                                          : 0;
  }

  /// Of one element.
  int64_t tensor(int64_t id) {
    return make(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                {{CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, {id}},
                 {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT}},
                 {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, {16}},
                 {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, {1, 1, 1, 1}},
                 {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, {1, 1, 1, 1}}});
  }

  int64_t graph() {
    const int64_t window =
        make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
             {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT}},
              {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, {CUDNN_CROSS_CORRELATION}},
              {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, {2}},
              {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, {1, 1}},
              {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, {1, 1}},
              {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, {0, 0}},
              {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, {0, 0}}});
    const int64_t operation = make(
        CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, nested, {window}},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, nested, {tensor(1)}},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, nested, {tensor(2)}},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, nested, {tensor(3)}},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_DOUBLE, {std::bit_cast<int64_t>(1.0)}},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_DOUBLE, {0}}});
    return make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                {{CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {std::bit_cast<int64_t>(handle)}},
                 {CUDNN_ATTR_OPERATIONGRAPH_OPS, nested, {operation}}});
  }

  int64_t plan(int64_t index) {
    const int64_t engine =
        make(CUDNN_BACKEND_ENGINE_DESCRIPTOR, {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, nested, {graph()}},
                                               {CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, {index}}});
    const int64_t config =
        make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, {{CUDNN_ATTR_ENGINECFG_ENGINE, nested, {engine}}});
    return make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, {std::bit_cast<int64_t>(handle)}},
                 {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, nested, {config}}});
  }

  /// Convolves `image` with `x`, into `y`, and returns the violations.
  std::string execute(int64_t chosen, CUdeviceptr image) {
    const std::vector<CUdeviceptr> addresses = {image, x, y};
    const int64_t pack = make(
        CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, {1, 2, 3}},
         {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, {addresses.begin(), addresses.end()}},
         {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {0}}});
    CALL(cudnnSetStream)(handle, a);
    CALL(cudnnBackendExecute)(handle, std::bit_cast<void*>(chosen), std::bit_cast<void*>(pack));
    return violations();
  }

  static constexpr auto nested = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  SharedLibrary faked{"libcudnn.so.9"};
  cudnnHandle_t handle = nullptr;
  std::vector<void*> made;
};

TEST_CASE_METHOD(CudnnRig, "cuDNN's engines differ in what they take and in how they round", "[fake]") {
  enum Engine : uint8_t { unusable = 0, greedy = 1, tensor_cores = 5, plain = 6 };
  CHECK(plan(unusable) == 0);
  CHECK(violations().empty());
  CHECK_THAT(execute(plan(greedy), x), ContainsSubstring("workspace"));
  CHECK(execute(plan(tensor_cores), x).empty());
  CHECK(first_of(y) == 1);
  CHECK(execute(plan(plain), x).empty());
  CHECK(first_of(y) == fine * fine);
  CHECK_THAT(execute(plan(plain), x + 4), ContainsSubstring("less aligned"));
  CHECK_THAT(execute(plan(plain), y), ContainsSubstring("overlaps"));
}

TEST_CASE_METHOD(CudnnRig, "cuDNN refuses an attribute of the wrong type, and misses one that is not set",
                 "[fake]") {
  CHECK(make(CUDNN_BACKEND_TENSOR_DESCRIPTOR, {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_INT64, {0}}}) == 0);
  CHECK_THAT(violations(), ContainsSubstring("has another type") && ContainsSubstring("was not set"));
}

#endif
#if __has_include(<nccl.h>)

TEST_CASE_METHOD(LibraryRig, "NCCL adds across GPUs, and reports a group that would hang", "[fake]") {
  const SharedLibrary faked("libnccl.so.2");
  Rig other(1);
  other.fill(other.a, other.x, std::bit_cast<uint32_t>(2.0F));
  std::array<ncclComm_t, 2> ranks{};
  REQUIRE(CALL(ncclCommInitAll)(ranks.data(), 2, nullptr) == ncclSuccess);
  const auto reduce = [&](const std::vector<size_t>& counts) {
    CALL(ncclGroupStart)();
    for (size_t rank = 0; rank < counts.size(); ++rank) {
      const Rig& rig = rank == 0 ? static_cast<Rig&>(*this) : other;
      CALL(ncclAllReduce)(from_device_pointer(rig.x), from_device_pointer(rig.y), counts[rank], ncclFloat32,
                          ncclSum, ranks[rank], rig.a);
    }
    CALL(ncclGroupEnd)();
    return violations();
  };

  CHECK_THAT(reduce({words}), ContainsSubstring("rank 1 is not in the group"));
  CHECK_THAT(reduce({words, 1}), ContainsSubstring("differ in count"));
  CHECK(reduce({words, words}).empty());
  CHECK(std::bit_cast<float>(other.fetch(other.a, other.y)) == fine + 2);
  REQUIRE_OK(cuCtxSetCurrent(context));
  CHECK(first_of(y) == fine + 2);
  for (ncclComm_t rank : ranks) CALL(ncclCommDestroy)(rank);
}

#endif

}  // namespace
}  // namespace graphrun::cuda
