// cuBLASLt or hipBLASLt, loaded at run time so that one binary serves nodes with and without it.
// The two share their calls and differ in constants. No header is needed to build.
#pragma once

#include <dlfcn.h>

#include "../platform/platform.h"

namespace blas_lt {
constexpr int kFloat = 0, kBf16 = 14, kPreferWorkspaceBytes = 1;
#if defined(__HIP__)
constexpr const char* kName = "hipblasLt";  // as of ROCm 6
constexpr int kComputeFloat = 2, kAttributeTransposeA = 0, kTransposed = 112;
constexpr int kPreferReductionMask = -1;  // it has no such preference
#else
constexpr const char* kName = "cublasLt";
constexpr int kComputeFloat = 68, kAttributeTransposeA = 3, kTransposed = 1;
constexpr int kPreferReductionMask = 3;
#endif
constexpr u32 kReduceInComputeType = 2;

// Room for either library's heuristic result, which begins with the algorithm.
struct alignas(16) Heuristic {
  unsigned char bytes[256];
};
}  // namespace blas_lt

class Library {
 public:
  // Throws DeviceError if the file is absent or cannot do the product.
  explicit Library(const std::string& path) : file_(dlopen(path.c_str(), RTLD_NOW)) {
    using namespace blas_lt;
    if (!file_) throw DeviceError("it could not be loaded", 0);

    const int64_t size = kGemmSize;
    void* preference;
    int found = 0;
    call("Create", &handle_);
    call("MatmulDescCreate", &operation_, kComputeFloat, kFloat);
    call("MatmulDescSetAttribute", operation_, kAttributeTransposeA, &kTransposed, sizeof kTransposed);
    call("MatrixLayoutCreate", &input_, kBf16, size, size, size);
    call("MatrixLayoutCreate", &output_, kFloat, size, size, size);
    call("MatmulPreferenceCreate", &preference);
    call("MatmulPreferenceSetAttribute", preference, kPreferWorkspaceBytes, &kWorkspaceBytes, sizeof kWorkspaceBytes);
    if (kPreferReductionMask >= 0) {
      call("MatmulPreferenceSetAttribute", preference, kPreferReductionMask, &kReduceInComputeType, sizeof(u32));
    }
    call("MatmulAlgoGetHeuristic", handle_, operation_, input_, input_, output_, output_, preference, 1, &best_, &found);
    if (!found) throw DeviceError(std::string(kName) + " has no BF16 algorithm for this GPU", 0);
  }

  // Row-major A * B^T is column-major B^T * A, the layout that these libraries run fastest.
  void multiply(const u16* a, const u16* b, float* c) {
    const float one = 1, zero = 0;
    void* default_stream = nullptr;
    call("Matmul", handle_, operation_, &one, b, input_, a, input_, &zero, c, output_, c, output_, &best_,
         workspace_.get(), kWorkspaceBytes, default_stream);
  }

 private:
  static constexpr size_t kWorkspaceBytes = 32 << 20;

  template <class... Arguments>
  void call(const char* suffix, Arguments... arguments) {
    const std::string name = std::string(blas_lt::kName) + suffix;
    auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(file_, name.c_str()));
    const int status = function ? function(arguments...) : -1;
    if (status != 0) throw DeviceError(name + " returned " + std::to_string(status), 0);
  }

  void *file_, *handle_ = nullptr, *operation_ = nullptr, *input_ = nullptr, *output_ = nullptr;
  blas_lt::Heuristic best_{};
  Buffer<char> workspace_{kWorkspaceBytes};
};
