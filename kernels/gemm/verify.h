// Kernels that check a product with one read of it, and find the wrong values only if a row fails.
#pragma once

#include "operands.h"
#include "product.h"

// The weighted sum of a row: of its values if they are integers, otherwise of their bits.
// `misfits` gathers the bits that a conversion to an integer would hide.
template <bool kExact>
DEVICE u64 sign_row(const u32* row, const int* weights, u32 lane, u32& misfits) {
  constexpr u32 kInFlight = 4;
  u64 sum = 0;
  for (u32 first = lane; first < kGemmSize / 4; first += kInFlight * kLanes) {
    Word found[kInFlight];
    UNROLL
    for (u32 i = 0; i < kInFlight; ++i) found[i] = load(reinterpret_cast<const Word*>(row) + first + i * kLanes);
    UNROLL
    for (u32 i = 0; i < kInFlight; ++i) {
      const Eight values = bits_as<Eight>(found[i]);
      const Eight factors = reinterpret_cast<const Eight*>(weights)[first + i * kLanes];
      UNROLL
      for (u32 j = 0; j < 4; ++j) {
        int term = static_cast<int>(values.pair[j]);
        if constexpr (kExact) {
          const float value = bits_as<float>(values.pair[j]);
          term = value >= -0x1p24f && value <= 0x1p24f ? static_cast<int>(value) : 0;
          misfits |= (bits_as<u32>(static_cast<float>(term)) ^ values.pair[j]) << 1;  // -0 is as good as 0
        }
        sum += static_cast<long long>(term) * static_cast<int>(factors.pair[j]);
      }
    }
  }
  return wave_sum(sum);
}

// Takes a product of real numbers as the one that all later ones must equal, bit for bit.
struct SignRows {
  static constexpr u32 kThreads = kRowsPerBlock * kLanes;
  const u32* product;
  const int* weights;
  u64* signatures;

  DEVICE void operator()(Thread thread) const {
    const u32 row = row_of(thread), lane = thread.index % kLanes;
    u32 unused = 0;
    const u64 signature = sign_row<false>(product + u64{row} * kGemmSize, weights, lane, unused);
    if (lane == 0) signatures[row] = signature;
  }
};

template <bool kExact>
struct CheckRows {
  static constexpr u32 kThreads = kRowsPerBlock * kLanes;
  // Searching a row takes far longer than the product did, so later bad rows are only counted.
  static constexpr u64 kMostRowsSearched = 64;
  const u32* product;
  const int* weights;
  const u64* signatures;
  const u16* a;
  const u16* b;
  const u32* first_product;  // unused when exact
  const int* sm_of_tile;     // null when a library made the product
  const int* sm_of_first;    // null too, once the first product has been confirmed
  Tally* tally;

  DEVICE void operator()(Thread thread) const {
    const u32 row = row_of(thread), lane = thread.index % kLanes;
    u32 misfits = 0;
    const u64 signature = sign_row<kExact>(product + u64{row} * kGemmSize, weights, lane, misfits);
    if (wave_sum(misfits) != 0 || signature != signatures[row]) {
      if (wave_sum(lane == 0 ? atomic_add(&tally->rows_searched, 1) : 0) >= kMostRowsSearched) {
        if (lane == 0) atomic_add(&tally->errors, 1);
      } else if (wave_sum(record_wrong_values(row, lane)) == 0 && lane == 0) {
        // Every value is right, so the error was in the checking, which is an error too.
        record_error(tally, {u64{row} * kGemmSize * 4, signatures[row], signature, kUnknownSm});
      }
    }
    if (lane == 0) atomic_add(&tally->checks, 1);
  }

  DEVICE u64 record_wrong_values(u32 row, u32 lane) const {
    u64 wrong = 0;
    for (u32 column = lane; column < kGemmSize; column += kLanes) {
      const u64 index = u64{row} * kGemmSize + column;
      const u32 actual = product[index], expected = kExact ? exact_value(row, column) : first_product[index];
      if (actual == expected || (kExact && (actual | expected) << 1 == 0)) continue;
      const u32 tile = row / kTileSize * kTilesAcross + column / kTileSize;
      record_error(tally, {index * 4, expected, actual, sm_of_tile ? sm_of_tile[tile] : kUnknownSm,
                           sm_of_first ? sm_of_first[tile] : kUnknownSm});
      ++wrong;
    }
    return wrong;
  }

  DEVICE u32 exact_value(u32 row, u32 column) const {
    long long sum = 0;
    for (u32 k = 0; k < kGemmSize; ++k) sum += integer_at(a, row, k) * integer_at(b, column, k);
    return bits_as<u32>(static_cast<float>(sum));
  }
};
