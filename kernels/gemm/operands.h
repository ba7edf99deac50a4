// Kernels that make the inputs of a product, and what each row of an exact product must sum to.
#pragma once

#include "../common/sweep.h"
#include "matrix_core.h"

constexpr u64 kGemmElements = u64{kGemmSize} * kGemmSize;

// With K * limit^2 <= 2^24, every partial sum is an integer that FP32 holds exactly.
constexpr int exact_limit() {
  int limit = 256;  // BF16 holds integers up to here
  while (u64{kGemmSize} * limit * limit > 1 << 24) --limit;
  return limit;
}
constexpr int kExactLimit = exact_limit();

struct FillOperand {
  static constexpr u32 kThreads = 256;
  u16* values;
  Pattern random;
  bool exact;

  DEVICE void operator()(Thread thread) const {
    const u64 index = u64{thread.block} * kThreads + thread.index;
    const u64 bits = random.at(index).high;
    const int integer = static_cast<int>(static_cast<u32>(bits) % (2 * kExactLimit + 1)) - kExactLimit;
    // Four uniform draws make a bell curve, and its full mantissas draw more power than integers.
    const int bell = static_cast<int>((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    values[index] = bits_as<u32>(exact ? static_cast<float>(integer) : (bell - 0x20000) / 32768.0f) >> 16;
  }
};

// Odd weights: no single wrong value can then leave a weighted sum unchanged.
struct FillWeights {
  static constexpr u32 kThreads = 256;
  int* weights;
  Pattern random;

  DEVICE void operator()(Thread thread) const {
    const u32 index = thread.block * kThreads + thread.index;
    weights[index] = static_cast<int>(random.at(index).high | 1);
  }
};

DEVICE long long integer_at(const u16* matrix, u64 row, u64 k) {
  return static_cast<int>(from_bf16(matrix[row * kGemmSize + k]));
}

// Freivalds' check, C x = A (B^T x) modulo 2^64. This makes B^T x ...
struct WeighColumns {
  static constexpr u32 kThreads = 64;
  const u16* b;
  const int* weights;
  u64* weighed;

  DEVICE void operator()(Thread thread) const {
    const u32 k = thread.block * kThreads + thread.index;
    u64 sum = 0;
    for (u32 column = 0; column < kGemmSize; ++column) sum += integer_at(b, column, k) * weights[column];
    weighed[k] = sum;
  }
};

constexpr u32 kRowsPerBlock = 4;  // in kernels that give each row a wave
DEVICE u32 row_of(Thread thread) { return thread.block * kRowsPerBlock + thread.index / kLanes; }

// ... and this multiplies it by A. Neither uses a matrix core, so a bad one cannot vouch for itself.
struct PredictRows {
  static constexpr u32 kThreads = kRowsPerBlock * kLanes;
  const u16* a;
  const u64* weighed;
  u64* signatures;

  DEVICE void operator()(Thread thread) const {
    const u32 row = row_of(thread), lane = thread.index % kLanes;
    u64 sum = 0;
    for (u32 k = lane; k < kGemmSize; k += kLanes) sum += integer_at(a, row, k) * weighed[k];
    sum = wave_sum(sum);
    if (lane == 0) signatures[row] = sum;
  }
};
