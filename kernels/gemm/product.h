// Our own C = A * B^T. It is slower than the vendor's library, but it records which SM made each tile.
#pragma once

#include "matrix_core.h"

constexpr u32 kTileSize = 128;  // of C, per block: two by two waves
constexpr u32 kTilesAcross = kGemmSize / kTileSize;
constexpr u32 kTiles = kTilesAcross * kTilesAcross;

struct Product {
  static constexpr u32 kThreads = 4 * kLanes;
  static constexpr u32 kCores = kTileSize / 2 / kCoreRows;  // each way, per wave
  // Blocks that run together work in a band of rows, so that their operands stay in L2.
  static constexpr u32 kBand = kTilesAcross < 16 ? kTilesAcross : 16;
  const u16* a;
  const u16* b;
  float* c;
  int* sm_of_tile;
  u32 rotation;  // moves tiles among SMs from one product to the next

  DEVICE void operator()(Thread thread) const {
    const u32 turn = (thread.block + rotation) % kTiles;
    const u32 tile_row = turn / (kBand * kTilesAcross) * kBand + turn % kBand;
    const u32 tile_column = turn / kBand % kTilesAcross;
    const u32 wave = thread.index / kLanes, lane = thread.index % kLanes;
    const u32 top = tile_row * kTileSize + wave / 2 * (kTileSize / 2);
    const u32 left = tile_column * kTileSize + wave % 2 * (kTileSize / 2);

    float sums[kCores][kCores][MatrixCore::kResults] = {};
    for (u32 k = 0; k < kGemmSize; k += kCoreDepth) {
      MatrixCore::Operand rows[kCores], columns[kCores];
      UNROLL
      for (u32 i = 0; i < kCores; ++i) {
        rows[i] = MatrixCore::load(a + (top + i * kCoreRows) * u64{kGemmSize} + k, kGemmSize, lane);
        columns[i] = MatrixCore::load(b + (left + i * kCoreRows) * u64{kGemmSize} + k, kGemmSize, lane);
      }
      UNROLL
      for (u32 i = 0; i < kCores * kCores; ++i) {
        MatrixCore::multiply(sums[i / kCores][i % kCores], rows[i / kCores], columns[i % kCores]);
      }
    }

    UNROLL
    for (u32 i = 0; i < kCores * kCores; ++i) {
      UNROLL
      for (u32 result = 0; result < MatrixCore::kResults; ++result) {
        const u64 row = top + i / kCores * kCoreRows + MatrixCore::row(lane, result);
        const u64 column = left + i % kCores * kCoreRows + MatrixCore::column(lane, result);
        c[row * kGemmSize + column] = sums[i / kCores][i % kCores][result];
      }
    }
    if (thread.index == 0) sm_of_tile[tile_row * kTilesAcross + tile_column] = sm_id(thread);
  }
};
