// The gemm family: BF16 products, every one of them checked.
//
// The exact phase uses small integers, so the right answer is known. The hot phase uses real
// numbers, which draw more power, and holds each product to the first one, bit for bit.
#pragma once

#include <sstream>

#include "../common/run.h"
#include "library.h"
#include "verify.h"

class GemmTest {
 public:
  // With a null `library`, our own kernel multiplies.
  GemmTest(Run& run, Library* library) : run_(run), library_(library) {
    launch(kGemmSize / FillWeights::kThreads, FillWeights{weights_.get(), random(0)});
  }

  void exact_phase(double share) {
    fill_operands(true);
    Buffer<u64> weighed(kGemmSize);
    launch(kGemmSize / WeighColumns::kThreads, WeighColumns{b_.get(), weights_.get(), weighed.get()});
    for (u32 side : {0, 1}) launch(kRowBlocks, PredictRows{a(side), weighed.get(), signatures(side)});
    run_.repeat([&](u64) { checked_batch<true>(nullptr, nullptr); }, share);
  }

  void hot_phase(double share) {
    fill_operands(false);
    Buffer<u32> first_products(2 * kGemmElements);
    Buffer<int> sm_of_first(2 * kTiles);
    for (u32 side : {0, 1}) {
      u32* first = first_products.get() + side * kGemmElements;
      multiply(side, first, sm_of_first.get() + side * kTiles);
      launch(kRowBlocks, SignRows{first, weights_.get(), signatures(side)});
    }
    run_.restart_rate();
    const bool compare_with_unchecked = run_.task.number("unchecked", 0) != 0;
    std::vector<double> unchecked_rates;
    bool confirmed = false;
    run_.repeat([&](u64) {
      checked_batch<false>(first_products.get(), confirmed || library_ ? nullptr : sm_of_first.get());
      confirmed = true;
      if (compare_with_unchecked) unchecked_rates.push_back(kBatchTeraflop / unchecked_batch_seconds());
    }, share);
    if (compare_with_unchecked) run_.result.number("unchecked_rate", quantile(unchecked_rates, 0.5));
    run_.result.text("signature", std::to_string(signature_of_all_rows()));
  }

 private:
  static constexpr u32 kBatch = 8;
  static constexpr u32 kRowBlocks = kGemmSize / kRowsPerBlock;
  static constexpr double kBatchTeraflop = kBatch * 2e-12 * kGemmElements * kGemmSize;

  Pattern random(u64 stream) const { return {scramble(run_.task.seed() * 4 + stream)}; }

  // Two As take turns, so a product that was never written cannot pass as the one before it.
  u16* a(u32 side) const { return a_.get() + side * kGemmElements; }
  u64* signatures(u32 side) const { return signatures_.get() + side * kGemmSize; }

  void fill_operands(bool exact) {
    launch(2 * kGemmElements / FillOperand::kThreads, FillOperand{a_.get(), random(1), exact});
    launch(kGemmElements / FillOperand::kThreads, FillOperand{b_.get(), random(2), exact});
  }

  void multiply(u32 side, u32* product, int* sm_of_tile) {
    float* c = reinterpret_cast<float*>(product);
    if (library_) return library_->multiply(a(side), b_.get(), c);
    launch(kTiles, Product{a(side), b_.get(), c, sm_of_tile, ++products_});
  }

  template <bool kExact>
  void checked_batch(const u32* first_products, const int* sm_of_first) {
    run_.add_timing(kBatchTeraflop, device_seconds([&] {
      for (u32 i = 0; i < kBatch; ++i) {
        const u32 side = i % 2;
        multiply(side, c_.get(), sm_of_tile_.get());
        run_.maybe_flip_bit(c_.get(), kGemmElements * sizeof(u32));
        run_.expect_checks(kGemmSize);
        launch(kRowBlocks, CheckRows<kExact>{c_.get(), weights_.get(), signatures(side), a(side), b_.get(),
                                             kExact ? nullptr : first_products + side * kGemmElements,
                                             library_ ? nullptr : sm_of_tile_.get(),
                                             sm_of_first ? sm_of_first + side * kTiles : nullptr, run_.tally()});
      }
    }));
  }

  // Only for the benchmark of what checking costs. It counts as no work.
  double unchecked_batch_seconds() {
    return device_seconds([&] {
      for (u32 i = 0; i < kBatch; ++i) multiply(i % 2, c_.get(), sm_of_tile_.get());
    });
  }

  // Like cards with the same seed and library must agree on this.
  u64 signature_of_all_rows() const {
    std::vector<u64> rows(2 * kGemmSize);
    copy_to_host(rows.data(), signatures_.get(), rows.size() * sizeof(u64));
    u64 signature = 0;
    for (u64 row : rows) signature = scramble(signature + row);
    return signature;
  }

  Run& run_;
  Library* library_;
  u32 products_ = 0;
  Buffer<u16> a_{2 * kGemmElements}, b_{kGemmElements};
  Buffer<u32> c_{kGemmElements};
  Buffer<int> weights_{kGemmSize}, sm_of_tile_{kTiles};
  Buffer<u64> signatures_{2 * kGemmSize};
};

// The first of the task's colon-separated libraries that works, or null.
inline std::unique_ptr<Library> try_libraries(const Task& task) {
  std::istringstream paths(task.text("library"));
  for (std::string path; std::getline(paths, path, ':');) {
    try {
      auto library = std::make_unique<Library>(path);
      std::fprintf(stderr, "using %s\n", path.c_str());
      return library;
    } catch (const DeviceError& error) {
      std::fprintf(stderr, "not using %s: %s\n", path.c_str(), error.what());
    }
  }
  return nullptr;
}

inline void gemm(Run& run) {
  constexpr double kExactShare = 0.2;
  const bool hot = run.task.number("hot", 1) != 0;
  const std::unique_ptr<Library> library = try_libraries(run.task);
  GemmTest test(run, library.get());
  test.exact_phase(hot ? kExactShare : 1);
  if (hot && !run.failed()) test.hot_phase(1 - kExactShare);
  run.result.text("engine", library ? blas_lt::kName : "own");
  run.report("TFLOPS");
}
