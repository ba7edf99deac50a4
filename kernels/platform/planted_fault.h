// One defect in the CPU back end's memory, placed at random. Kernels cannot see where it is.
#pragma once

#include <chrono>
#include <map>
#include <random>

class PlantedFault {
 public:
  PlantedFault() = default;

  PlantedFault(const std::string& kind, Word* memory, u64 words, u64 seed) : memory_(memory) {
    const std::map<std::string, Kind> kinds = {{"stuck", kStuck}, {"transition", kTransition},
        {"coupling", kCoupling}, {"alias", kAlias}, {"retention", kRetention}};
    if (!kinds.count(kind)) throw std::invalid_argument("unknown fault " + kind);
    kind_ = kinds.at(kind);
    std::mt19937_64 random(seed);
    u64 victim = random() % words;
    victim_ = {memory + victim, static_cast<u32>(random() % 128)};
    aggressor_ = {memory + (victim + 1 + random() % (words - 1)) % words, static_cast<u32>(random() % 128)};
    value_ = random() & 1;
    trigger_ = random() & 1;
    inverts_ = random() & 1;
    leaks_after_ = std::chrono::milliseconds(1 + random() % 20);
  }

  bool touches(const Word* address) const { return address == victim_.word || address == aggressor_.word; }

  void leave(const void* freed) {
    if (freed == memory_) *this = PlantedFault();
  }

  Word load(const Word* address) {
    if (address != victim_.word) return *address;
    if (kind_ == kAlias) return *aggressor_.word;
    if (kind_ == kStuck || (kind_ == kRetention && Clock::now() - written_ > leaks_after_)) victim_.set(value_);
    return *address;
  }

  void store(Word* address, Word value) {
    const bool victim_before = victim_.get(), aggressor_before = aggressor_.get();
    *(kind_ == kAlias ? aggressor_.word : address) = value;
    if (address == victim_.word) {
      written_ = Clock::now();
      if (kind_ == kTransition && victim_before == value_) victim_.set(value_);
    } else if (kind_ == kCoupling && aggressor_before != trigger_ && aggressor_.get() == trigger_) {
      victim_.set(inverts_ ? !victim_before : value_);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  enum Kind {
    kStuck,       // the victim always reads `value_`
    kTransition,  // once the victim holds `value_`, no write changes it
    kCoupling,    // the aggressor changing to `trigger_` inverts the victim, or forces it to `value_`
    kAlias,       // the victim's address selects the aggressor's word
    kRetention,   // the victim decays to `value_` when it is left unwritten
  };

  struct Cell {
    Word* word = nullptr;
    u32 bit = 0;
    u64& half() const { return bit < 64 ? word->low : word->high; }
    bool get() const { return half() >> bit % 64 & 1; }
    void set(bool value) const { half() ^= static_cast<u64>(get() != value) << bit % 64; }
  };

  Kind kind_ = kStuck;
  const Word* memory_ = nullptr;
  Cell victim_, aggressor_;
  bool value_ = false, trigger_ = false, inverts_ = false;
  Clock::duration leaks_after_{};
  Clock::time_point written_;
};
