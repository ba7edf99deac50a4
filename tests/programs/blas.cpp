// A stand-in cuBLASLt on the CPU. It is compiled against NVIDIA's own header, so it proves that
// library.h has the right constants, argument lists and column-major layout.
#include <cublasLt.h>

#include <cstdlib>
#include <cstring>

namespace {

struct Layout {
  cudaDataType type;
  uint64_t rows, columns;
  int64_t stride;
};

bool transposed_a = false, reduction_limited = false;

float at(const void* matrix, cublasLtMatrixLayout_t handle, uint64_t row, uint64_t column) {
  const uint32_t bits = static_cast<const uint16_t*>(matrix)[column * reinterpret_cast<Layout*>(handle)->stride + row] << 16;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

cublasStatus_t only_if(bool valid) { return valid ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE; }

}  // namespace

static_assert(sizeof(cublasLtMatmulHeuristicResult_t) <= 256 && offsetof(cublasLtMatmulHeuristicResult_t, algo) == 0);

cublasStatus_t cublasLtCreate(cublasLtHandle_t*) { return only_if(true); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t*) { return only_if(true); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t*, cublasComputeType_t compute, cudaDataType_t scale) {
  return only_if(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  transposed_a = *static_cast<const int32_t*>(value) == CUBLAS_OP_T;
  return only_if(attribute == CUBLASLT_MATMUL_DESC_TRANSA && size == sizeof(int32_t));
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* out, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
  *out = reinterpret_cast<cublasLtMatrixLayout_t>(new Layout{type, rows, columns, stride});
  return only_if(true);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t size) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return only_if(size == sizeof(uint64_t));
  reduction_limited = *static_cast<const uint32_t*>(value) == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  return only_if(attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK && size == sizeof(uint32_t));
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t a,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t, int wanted, cublasLtMatmulHeuristicResult_t*,
                                              int* found) {
  *found = wanted;
  return only_if(reinterpret_cast<Layout*>(a)->type == CUDA_R_16BF && reinterpret_cast<Layout*>(d)->type == CUDA_R_32F &&
                 reduction_limited);
}

// From call number $STOP_WRITING_AT on, it reports success and writes nothing.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void*, cublasLtMatrixLayout_t, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t) {
  static int calls = 0;
  const char* stop = std::getenv("STOP_WRITING_AT");
  if (stop && ++calls >= std::atoi(stop)) return only_if(true);
  const Layout& out = *reinterpret_cast<Layout*>(d_layout);
  for (uint64_t column = 0; column < out.columns; ++column) {
    for (uint64_t row = 0; row < out.rows; ++row) {
      float sum = 0;
      for (uint64_t k = 0; k < reinterpret_cast<Layout*>(b_layout)->rows; ++k) {
        sum += (transposed_a ? at(a, a_layout, k, row) : at(a, a_layout, row, k)) * at(b, b_layout, k, column);
      }
      static_cast<float*>(d)[column * out.stride + row] = *static_cast<const float*>(alpha) * sum;
    }
  }
  return only_if(*static_cast<const float*>(beta) == 0);
}
