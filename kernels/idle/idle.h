// The idle family. main() does the waiting before it opens the device, because an open context
// raises idle power. What is left is to show that the card wakes and holds data.
#pragma once

#include "../common/region.h"

inline void idle_wake(Run& run) {
  Region region(run, 1 << 20);
  run.repeat([&](u64 seed) {
    region.write(Pattern{seed});
    region.check(Pattern{seed});
  }, /*share=*/0);
  run.report("");
}
