// The one memory kernel: check what a range holds, write something new, or both.
#pragma once

#include "tally.h"

// All 128 bits depend on the word's address, and no two addresses share a value, so a word that
// lands in the wrong place is as visible as a wrong bit. Three multiplies keep up with HBM.
struct Pattern {
  u64 seed = 0;
  u64 inversion = 0;

  Pattern inverse() const { return {seed, ~inversion}; }

  DEVICE Word at(u64 index) const {
    u64 mixed = (index + seed) * 0x9e3779b97f4a7c15ull;
    u64 low = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ull;
    low ^= low >> 32;
    u64 high = low * 0xca5a826395121157ull;
    return {low ^ inversion, high ^ high >> 32 ^ inversion};
  }
};

constexpr u32 kSweepThreads = 256;
constexpr u32 kWordsInFlight = 8;  // per thread, to cover the latency of DRAM
constexpr u64 kWordsPerBlock = kSweepThreads * kWordsInFlight;

static RARELY_CALLED void record_wrong_word(Tally* tally, u64 index, Pattern pattern, Word actual, int sm) {
  const Word expected = pattern.at(index);
  if (actual.low != expected.low) record_error(tally, {index * 16, expected.low, actual.low, sm});
  if (actual.high != expected.high) record_error(tally, {index * 16 + 8, expected.high, actual.high, sm});
}

template <bool kChecks, bool kWrites>
struct Sweep {
  static constexpr u32 kThreads = kSweepThreads;
  Word* memory;
  u64 blocks;
  u64 check_from, write_from;  // first word of each range
  Pattern expected, written;
  bool descending;
  Tally* tally;

  DEVICE void operator()(Thread thread) const {
    const u64 offset = (descending ? blocks - 1 - thread.block : thread.block) * kWordsPerBlock + thread.index;
    Word found[kWordsInFlight];
    if constexpr (kChecks) {
      UNROLL
      for (u32 i = 0; i < kWordsInFlight; ++i) found[i] = load(memory + check_from + offset + i * kThreads);
    }
    if constexpr (kWrites) {
      UNROLL
      for (u32 i = 0; i < kWordsInFlight; ++i) {
        const u64 index = write_from + offset + i * kThreads;
        store(memory + index, written.at(index));
      }
    }
    if constexpr (kChecks) {
      compare(found, check_from + offset, thread);
      if (thread.index == 0) atomic_add(&tally->checks, 1);
    }
  }

  // One branch for all the words: a branch each would make the compiler issue the loads one by one.
  DEVICE void compare(const Word (&found)[kWordsInFlight], u64 first, Thread thread) const {
    u64 difference = 0;
    UNROLL
    for (u32 i = 0; i < kWordsInFlight; ++i) {
      const Word wanted = expected.at(first + i * kThreads);
      difference |= (found[i].low ^ wanted.low) | (found[i].high ^ wanted.high);
    }
    if (difference == 0) return;
    UNROLL
    for (u32 i = 0; i < kWordsInFlight; ++i) {
      record_wrong_word(tally, first + i * kThreads, expected, found[i], sm_id(thread));
    }
  }
};
