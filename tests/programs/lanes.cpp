// Runs the GPU matrix-core code on models of the two instructions, written from the vendors' ISA
// manuals, and prints how many values of a tile come out wrong.
#include <array>
#include <cstdio>

#include "gemm/matrix_core.h"

// A wave runs twice: first to collect every lane's registers, then to hand back the results.
struct Registers {
  u32 a[4], b[2];
};
std::vector<std::array<Registers, 64>> issued;
u32 lane, instruction;
bool collecting;

float half_of(const u32* registers, u32 element) { return from_bf16(registers[element / 2] >> element % 2 * 16); }

const std::array<Registers, 64>* issue(const u32* a, u32 a_count, const u32* b) {
  if (issued.size() <= instruction) issued.emplace_back();
  auto& wave = issued[instruction++];
  std::copy(a, a + a_count, wave[lane].a);
  std::copy(b, b + 2, wave[lane].b);
  return collecting ? nullptr : &wave;
}

struct Models {
  static void m16n8k16(float* sums, const u32* a, const u32* b) {
    const auto* wave = issue(a, 4, b);
    if (!wave) return;
    float A[16][16], B[16][8];
    for (u32 l = 0; l < 32; ++l) {
      const u32 group = l >> 2, in_group = l % 4;
      for (u32 i = 0; i < 8; ++i) {
        const u32 row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
        A[row][in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = half_of((*wave)[l].a, i);
      }
      for (u32 i = 0; i < 4; ++i) B[in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = half_of((*wave)[l].b, i);
    }
    for (u32 i = 0; i < 4; ++i) {
      for (u32 k = 0; k < 16; ++k) sums[i] += A[(lane >> 2) + (i < 2 ? 0 : 8)][k] * B[k][lane % 4 * 2 + (i & 1)];
    }
  }

  static void m16n16k16(float* sums, const u32* a, const u32* b) {
    const auto* wave = issue(a, 2, b);
    if (!wave) return;
    for (u32 i = 0; i < 4; ++i) {
      const u32 row = 4 * (lane / 16) + i, column = lane % 16;
      for (u32 k = 0; k < 16; ++k) {
        sums[i] += half_of((*wave)[16 * (k / 4) + row].a, k % 4) * half_of((*wave)[16 * (k / 4) + column].b, k % 4);
      }
    }
  }
};

template <class Core>
int wrong_values(u32 lanes) {
  constexpr u32 kStride = 64;
  alignas(16) u16 a[16 * kStride], b[16 * kStride];
  std::mt19937 random(1);
  for (u16* matrix : {a, b}) {
    for (u32 i = 0; i < 16 * kStride; ++i) matrix[i] = bits_as<u32>(static_cast<float>(random() % 91) - 45) >> 16;
  }
  float tile[16][16] = {};
  for (bool first_run : {true, false}) {
    for (collecting = first_run, lane = 0; lane < lanes; ++lane) {
      float sums[Core::kResults] = {};
      instruction = 0;
      Core::multiply(sums, Core::load(a, kStride, lane), Core::load(b, kStride, lane));
      for (u32 i = 0; i < Core::kResults; ++i) tile[Core::row(lane, i)][Core::column(lane, i)] += sums[i];
    }
  }
  int wrong = 0;
  for (u32 i = 0; i < 256; ++i) {
    float sum = 0;
    for (u32 k = 0; k < kCoreDepth; ++k) sum += from_bf16(a[i / 16 * kStride + k]) * from_bf16(b[i % 16 * kStride + k]);
    wrong += tile[i / 16][i % 16] != sum;
  }
  return wrong;
}

int main() { std::printf("%d %d\n", wrong_values<NvidiaCore<Models>>(32), wrong_values<AmdCore<Models>>(64)); }
