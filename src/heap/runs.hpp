// The free blocks of each run: a bit for each, in one to eight words. There is no count.
//
// One rule makes that safe: whoever has cleared a bit holds the run, which can't retire until the
// bit is back. A thread that holds nothing may look at a run that has since retired, or been opened
// again for another class. So it first wins some bits, and only then believes the run's record.
// The words of a tile at which no run starts are zero, and give nobody anything.
//
// The words are sequentially consistent. Two threads that fill the last two words each look at the
// other's, and one of them must see both full. The zone's hints rely on the same.
#pragma once

#include <span>

#include "heap/layout.hpp"
#include "heap/size_class.hpp"

namespace hugeslab::heap {

class Runs {
 public:
  using Word = std::atomic<uint64_t>;
  static constexpr size_t kMaxWords = kMaxBlocksPerRun / 64;

  // One for each tile, used where a run starts. Classes from 128 bytes up need nothing else.
  struct Record {
    Word first_word;
    Relaxed<uint16_t> blocks;
    Relaxed<uint16_t> taker;  // the last CPU to take blocks from it
    Relaxed<Tag> tag;
    Relaxed<uint8_t> tiles;
  };

  void lay_out(Layout& layout, size_t tiles) {
    records_ = layout.take<Record>(tiles);
    later_words_ = layout.take<Word>(tiles * (kMaxWords - 1));
  }
  std::span<Record> records(size_t tiles) const { return {records_, tiles}; }
  std::span<Word> later_words(size_t tiles) const {
    return {later_words_, tiles * (kMaxWords - 1)};
  }

  Record& operator[](size_t run) const { return records_[run]; }
  Word& word(size_t run, size_t index) const {
    Word* const words[] = {&records_[run].first_word,
                           later_words_ + run * (kMaxWords - 1) - 1 + index};
    return *words[index != 0];  // no branch, since a mix of tiny sizes would mispredict it
  }

  // That word of a run of so many blocks, when all are free.
  static uint64_t full(size_t blocks, size_t index) {
    return ~uint64_t{0} >> -std::min<size_t>(blocks - index * 64, 64) % 64;
  }

  bool has_free(size_t run) const {
    for (size_t index = 0; index * 64 < records_[run].blocks.ordered(); ++index) {
      if (word(run, index).load() != 0) return true;
    }
    return false;
  }

  bool is_unused(size_t run, size_t blocks) const {
    for (size_t index = ceil_div(blocks, 64); index-- != 0;) {
      if (word(run, index).load() != full(blocks, index)) return false;
    }
    return true;
  }

  // Frees a new run's blocks, but for the first few, which the caller keeps.
  void open(size_t run, size_t blocks, size_t kept) {
    HUGESLAB_ASSERT(!has_free(run) && kept != 0 && kept < blocks);
    const size_t first = kept / 64;
    for (size_t index = first + 1; index * 64 < blocks; ++index) {
      word(run, index).store(full(blocks, index), std::memory_order_release);
    }
    // Last, and so it orders those too before a look at the hints.
    word(run, first).store(full(blocks, first) >> kept % 64 << kept % 64);
  }

  // Wins the lowest `most` free blocks of a word, and returns their bits.
  uint64_t take(size_t run, size_t index, size_t most) {
    Word& bits = word(run, index);
    for (uint64_t free = bits.load(); free != 0;) {
      const uint64_t taken = lowest(free, most);
      if (bits.compare_exchange_weak(free, free ^ taken)) return taken;
    }
    return 0;
  }

  // For a run that was seen unused with that many blocks: wins its words, from the first up.
  // Returns how many it won. If that is all that the run has now, the run is the caller's alone.
  size_t seize(size_t run, size_t blocks) {
    size_t won = 0;
    do {
      uint64_t expected = full(blocks, won);
      if (!word(run, won).compare_exchange_strong(expected, 0)) break;
    } while (++won * 64 < blocks && records_[run].blocks == blocks);
    return won;
  }

 private:
  static uint64_t lowest(uint64_t bits, size_t most) {
    if (most >= 64 || bits >> std::countr_zero(bits) >> most == 0) return bits;
    uint64_t rest = bits;
    for (; rest != 0 && most != 0; --most) rest &= rest - 1;
    return bits ^ rest;
  }

  Record* records_ = nullptr;
  Word* later_words_ = nullptr;
};

}  // namespace hugeslab::heap
