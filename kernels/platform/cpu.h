// The CPU back end: a small pretend device whose waves are one lane wide. It proves indexing and
// detection. It says nothing about races, caches, matrix instructions or speed.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "planted_fault.h"

#define DEVICE inline
#define RARELY_CALLED __attribute__((noinline))
#define UNROLL

constexpr const char* kBackend = "cpu";
constexpr bool kSimulated = true;
constexpr u32 kLanes = 1;
constexpr u32 kGemmSize = 256;
constexpr u64 kRuntimeReserveBytes = 0;
constexpr u64 kPretendMemoryBytes = 32ull << 20;
constexpr u32 kPretendSms = 8;

inline PlantedFault planted_fault;

inline Word load(const Word* address) {
  return planted_fault.touches(address) ? planted_fault.load(address) : *address;
}

inline void store(Word* address, Word value) {
  if (planted_fault.touches(address)) return planted_fault.store(address, value);
  *address = value;
}

inline int sm_id(Thread thread) { return thread.block % kPretendSms; }
inline u64 atomic_add(u64* counter, u64 amount) { return (*counter += amount) - amount; }
inline u64 wave_sum(u64 value) { return value; }

inline DeviceInfo open_device() { return {"CPU model", "", kPretendMemoryBytes, kPretendMemoryBytes, false}; }

inline void clear(void* memory, u64 bytes) { std::memset(memory, 0, bytes); }

inline void* allocate(u64 bytes) {
  void* memory = std::calloc(bytes, 1);
  if (!memory) throw DeviceError("allocating memory: none left", 2);
  return memory;
}

inline void release(void* memory) {
  planted_fault.leave(memory);
  std::free(memory);
}

inline void copy_to_host(void* host, const void* device, u64 bytes) { std::memcpy(host, device, bytes); }

inline void plant_fault(const std::string& kind, Word* memory, u64 words, u64 seed) {
  planted_fault = PlantedFault(kind, memory, words, seed);
}

// A GPU promises no order among blocks, so none is given here.
template <class Kernel>
void launch(u64 blocks, const Kernel& kernel) {
  static std::mt19937 random;
  std::vector<u32> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  for (u32 block : order) {
    for (u32 index = 0; index < Kernel::kThreads; ++index) kernel(Thread{block, index});
  }
}

template <class Function>
double device_seconds(Function enqueue) {
  auto begin = std::chrono::steady_clock::now();
  enqueue();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
}
