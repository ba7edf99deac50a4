// The bookkeeping of one task: when to stop, how fast it went, and its result.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>

#include "event.h"
#include "tally.h"
#include "task.h"

// Host-side mixing for seeds and fault positions (the SplitMix64 finaliser).
inline u64 scramble(u64 value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ull;
  value = (value ^ value >> 27) * 0x94d049bb133111ebull;
  return value ^ value >> 31;
}

inline double quantile(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return values[static_cast<size_t>(share * (values.size() - 1) + 0.5)];
}

// Tells the runner, at most once a second, that this process is not hung.
inline void heartbeat() {
  static std::chrono::steady_clock::time_point last;
  auto now = std::chrono::steady_clock::now();
  if (now - last < std::chrono::seconds(1)) return;
  last = now;
  Event("alive").print();
}

inline void hold(double seconds) {
  for (; seconds > 0; seconds -= 0.5) {
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(seconds, 0.5)));
    heartbeat();
  }
}

class Run {
 public:
  explicit Run(const Task& task) : task(task), flip_pending_(task.text("inject") == "bitflip") {
    clear(tally(), sizeof(Tally));
  }

  const Task& task;
  Event result{"result"};  // families add their own fields

  Tally* tally() const { return tally_.get(); }
  void expect_checks(u64 count) { checks_expected_ += count; }
  u64 passes() const { return passes_; }

  bool failed() const {
    u64 errors;
    copy_to_host(&errors, &tally()->errors, sizeof errors);
    return errors > 0;
  }

  // Calls `pass` until this share of the task's time is spent. A pass that finds an error is the last.
  template <class Function>
  void repeat(Function pass, double share = 1) {
    const auto end = Clock::now() + std::chrono::duration<double>(task.number("seconds", 0) * share);
    const u64 fewest = passes_ + static_cast<u64>(task.number("passes", 1));
    while (!failed() && (passes_ < fewest || Clock::now() < end)) {
      pass(scramble(task.seed() + scramble(passes_ + 1)));
      ++passes_;
      heartbeat();
    }
  }

  void add_timing(double work, double seconds) {
    work_ += work;
    rates_.push_back(work / seconds);
  }

  // The rate is to describe what follows, not what came before.
  void restart_rate() { rates_.clear(); }

  // With `inject=bitflip`, corrupts the first data that is about to be checked.
  void maybe_flip_bit(void* data, u64 bytes) {
    if (!flip_pending_) return;
    flip_pending_ = false;
    const u64 position = scramble(task.seed());
    // Never bit 31: the sign of a zero is no error in a product.
    launch(1, FlipBit{static_cast<u32*>(data) + position % (bytes / 4), 1u << (position >> 48) % 31});
  }

  void report(const char* unit) {
    auto counted = std::make_unique<Tally>();
    copy_to_host(counted.get(), tally(), sizeof(Tally));
    std::string errors;
    for (u64 i = 0; i < std::min(counted->kept, kErrorsKept); ++i) {
      const WrongValue& wrong = counted->first[i];
      errors += (i ? ",[" : "[") + std::to_string(wrong.address) + ',' + std::to_string(wrong.expected) + ',' +
                std::to_string(wrong.actual) + ',' + sm_text(wrong.sm) + ',' + sm_text(wrong.other_sm) + ']';
    }
    const double median = quantile(rates_, 0.5);
    result.text("unit", unit)
        .number("rate", median)
        .number("spread", (quantile(rates_, 0.95) - quantile(rates_, 0.05)) / median)
        .number("work", work_)
        .number("seconds", std::chrono::duration<double>(Clock::now() - started_).count())
        .number("verified", static_cast<double>(counted->checks) / checks_expected_)
        .count("passes", passes_)
        .count("errors", counted->errors)
        .flag("injected", !task.text("inject").empty())
        .json("first_errors", '[' + errors + ']')
        .print();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static std::string sm_text(int sm) { return sm == kUnknownSm ? "null" : std::to_string(sm); }

  Buffer<Tally> tally_{1};
  Clock::time_point started_ = Clock::now();
  bool flip_pending_;
  u64 checks_expected_ = 0, passes_ = 0;
  double work_ = 0;
  std::vector<double> rates_;
};
