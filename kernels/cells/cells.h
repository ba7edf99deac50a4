// The cells family: faults of single cells, of pairs of cells, and of the address decoder.
#pragma once

#include "../common/region.h"

// The elements of March C-, each finished over all memory before the next begins. Threads have no
// address order, so coverage of coupling faults is statistical and grows with the passes.
inline void cells_march(Run& run) {
  constexpr int kAccessesPerWord = 10;
  constexpr double kLeakSeconds = 0.025;
  Region region(run);
  run.repeat([&](u64 seed) {
    const Pattern pattern{seed};
    double seconds = device_seconds([&] { region.write(pattern); });
    for (bool descending : {false, true}) {
      for (Pattern held : {pattern, pattern.inverse()}) {
        // Once in each polarity, as in March G, a leaky cell is given time to show.
        if (run.passes() == 0 && !descending) hold(kLeakSeconds);
        seconds += device_seconds([&] { region.check_and_invert(held, descending); });
      }
    }
    seconds += device_seconds([&] { region.check(pattern); });
    run.add_timing(kAccessesPerWord * region.gigabytes(), seconds);
  });
  run.report("GB/s");
}

// Refresh keeps running, so this finds cells that leak within a refresh interval now and then.
inline void cells_retention(Run& run) {
  const double seconds_each = std::max(run.task.number("seconds", 0) / 2, 0.1);
  Region region(run);
  run.repeat([&](u64 seed) {
    for (Pattern pattern : {Pattern{seed}, Pattern{seed}.inverse()}) {
      device_seconds([&] { region.write(pattern); });
      hold(seconds_each);
      region.check(pattern);
    }
    run.add_timing(region.gigabytes(), 1);
  }, /*share=*/0);
  run.report("GB held");
}
