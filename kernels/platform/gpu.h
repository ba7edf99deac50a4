// The CUDA and HIP back ends. Their runtimes differ in little but the prefix.
#pragma once

#include <cstdio>

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
using DeviceProperties = hipDeviceProp_t;
constexpr const char* kBackend = "hip";
constexpr u32 kLanes = 64;
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
using DeviceProperties = cudaDeviceProp;
constexpr const char* kBackend = "cuda";
constexpr u32 kLanes = 32;
#endif

#define DEVICE __device__ __forceinline__
#define RARELY_CALLED __device__ __attribute__((noinline))
#define UNROLL _Pragma("unroll")

constexpr bool kSimulated = false;
constexpr u32 kGemmSize = 8192;
// The runtime loads each kernel at its first launch and needs room to do so.
constexpr u64 kRuntimeReserveBytes = 256ull << 20;

#if defined(__HIP__)
using WordVector = u64 __attribute__((ext_vector_type(2)));

DEVICE Word load(const Word* address) {
  WordVector value = __builtin_nontemporal_load(reinterpret_cast<const WordVector*>(address));
  return {value.x, value.y};
}

DEVICE void store(Word* address, Word value) {
  __builtin_nontemporal_store(WordVector{value.low, value.high}, reinterpret_cast<WordVector*>(address));
}

DEVICE int sm_id(Thread) { return __smid(); }
DEVICE u64 from_lane_xor(u64 value, int mask) { return __shfl_xor(value, mask); }
inline std::string uuid_of(const DeviceProperties&) { return ""; }
#else
// Past L1. Nothing bypasses L2, so sweeps are far larger than it.
DEVICE Word load(const Word* address) {
  ulonglong2 value = __ldcg(reinterpret_cast<const ulonglong2*>(address));
  return {value.x, value.y};
}

DEVICE void store(Word* address, Word value) {
  __stcg(reinterpret_cast<ulonglong2*>(address), make_ulonglong2(value.low, value.high));
}

DEVICE int sm_id(Thread) {
  int id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

DEVICE u64 from_lane_xor(u64 value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

inline std::string uuid_of(const DeviceProperties& properties) {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    char digits[3];
    std::snprintf(digits, sizeof digits, "%02x", static_cast<unsigned char>(properties.uuid.bytes[i]));
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += digits;
  }
  return text;
}
#endif

DEVICE u64 atomic_add(u64* counter, u64 amount) { return atomicAdd(counter, amount); }

// Every lane of the wave must call this, and every lane gets the sum.
DEVICE u64 wave_sum(u64 value) {
  UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value += from_lane_xor(value, mask);
  return value;
}

inline void require(GPU(Error_t) status, const char* what) {
  if (status != GPU(Success)) {
    throw DeviceError(std::string(what) + ": " + GPU(GetErrorString)(status), static_cast<int>(status));
  }
}

inline DeviceInfo open_device() {
  DeviceProperties properties;
  require(GPU(GetDeviceProperties)(&properties, 0), "finding the GPU");
  size_t free_bytes, total_bytes;
  require(GPU(MemGetInfo)(&free_bytes, &total_bytes), "opening the GPU");
  return {properties.name, uuid_of(properties), free_bytes, total_bytes, properties.integrated != 0};
}

inline void* allocate(u64 bytes) {
  void* memory;
  require(GPU(Malloc)(&memory, bytes), "allocating GPU memory");
  return memory;
}

inline void release(void* memory) { (void)GPU(Free)(memory); }

inline void clear(void* memory, u64 bytes) { require(GPU(Memset)(memory, 0, bytes), "clearing GPU memory"); }

inline void copy_to_host(void* host, const void* device, u64 bytes) {
  require(GPU(Memcpy)(host, device, bytes, GPU(MemcpyDeviceToHost)), "reading results");
}

inline void plant_fault(const std::string& kind, Word*, u64, u64) {
  throw std::invalid_argument("a " + kind + " fault can only be planted in the CPU back end");
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads) run_kernel(Kernel kernel) {
  kernel(Thread{blockIdx.x, threadIdx.x});
}

template <class Kernel>
void launch(u64 blocks, const Kernel& kernel) {
  run_kernel<<<static_cast<u32>(blocks), Kernel::kThreads>>>(kernel);
  require(GPU(GetLastError)(), "launching a kernel");
}

// Seconds that the device spent on what `enqueue` launched.
template <class Function>
double device_seconds(Function enqueue) {
  GPU(Event_t) begin, end;
  require(GPU(EventCreate)(&begin), "creating an event");
  require(GPU(EventCreate)(&end), "creating an event");
  require(GPU(EventRecord)(begin, nullptr), "starting the timer");
  enqueue();
  require(GPU(EventRecord)(end, nullptr), "stopping the timer");
  require(GPU(EventSynchronize)(end), "running a kernel");
  float milliseconds;
  require(GPU(EventElapsedTime)(&milliseconds, begin, end), "reading the timer");
  require(GPU(EventDestroy)(begin), "freeing an event");
  require(GPU(EventDestroy)(end), "freeing an event");
  return milliseconds / 1e3;
}
