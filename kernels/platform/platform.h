// The only place that knows which back end is being compiled.
//
// A kernel is a struct with `kThreads` and `operator()(Thread)`. Kernels use no barrier and no
// shared memory, so the CPU back end can run their threads one after another.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = unsigned long long;

struct Thread {
  u32 block;
  u32 index;
};

// The widest access that one thread can make.
struct alignas(16) Word {
  u64 low;
  u64 high;
};

struct DeviceInfo {
  std::string name;
  std::string uuid;  // empty where the back end has no NVML-style UUID
  u64 free_bytes;
  u64 total_bytes;
  bool shares_host_memory;
};

struct DeviceError : std::runtime_error {
  DeviceError(const std::string& text, int code) : std::runtime_error(text), code(code) {}
  int code;
};

#if defined(__CUDACC__) || defined(__HIP__)
#include "gpu.h"
#else
#include "cpu.h"
#endif

template <class To, class From>
DEVICE To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  __builtin_memcpy(&result, &value, sizeof result);
  return result;
}

// Device memory that is freed with its owner.
template <class T>
class Buffer {
 public:
  explicit Buffer(u64 count) : data_(static_cast<T*>(allocate(count * sizeof(T)))) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { release(data_); }
  T* get() const { return data_; }

 private:
  T* data_;
};
