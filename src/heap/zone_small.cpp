// Small blocks, between a zone's slabs and the caches above them.
//
// A run with free blocks is in the hints or is some core's current run. A giver advertises it
// when its count leaves zero; a taker erases the hint first and tries the count second. So a hint
// is never erased after the last look at the count.
#include <cstring>

#include "heap/zone.hpp"
#include "os/log.hpp"

namespace hugeslab::heap {
namespace {

// Bounds a refill's work when free blocks are scattered one to a run.
constexpr unsigned kMaxRunsPerRefill = 4;

static_assert(std::ranges::max(kClasses, {}, &SizeClass::slabs).slabs <= RunMap::kShortRun);

void prefetch_line(const void* line) { __builtin_prefetch(line, 1); }

}  // namespace

size_t Zone::take_blocks(unsigned tag, void** out, size_t wanted, Habits* habits) {
  size_t got = 0;
  if (const size_t current = habits != nullptr ? habits->current[tag] : 0U; current != 0) {
    const size_t run = current - 1;
    const Slab::Taken taken = take_from(run, tag, out, wanted);
    got = taken.blocks;
    // A giver may have advertised it meanwhile. Stale hints must not pile up for one later call.
    if (taken.left == 0 && partial_.contains(tag, run) && partial_.erase(tag, run)) {
      advertise(run, tag);
    }
  }
  for (unsigned runs = 0; got < wanted && (got == 0 || runs < kMaxRunsPerRefill); ++runs) {
    const size_t run = partial_.highest(tag);
    if (run == kNone) break;
    if (!partial_.erase(tag, run)) continue;
    const Slab::Taken taken = take_from(run, tag, out + got, wanted - got);
    got += taken.blocks;
    if (taken.left != 0) keep_remainder(run, tag, habits);
  }
  if (got == 0) {
    const unsigned capacity = kClasses[tag].blocks;
    const unsigned blocks = std::min<size_t>(wanted, capacity);
    const size_t run = open_run(tag, blocks, habits);
    if (run == kNone) return 0;
    pick_blocks(run, tag, out, {blocks, capacity - blocks});
    if (blocks < capacity) keep_remainder(run, tag, habits);
    got = blocks;
  }
  usage_->classes[tag].blocks.add(got);
  return got;
}

Slab::Taken Zone::take_from(size_t run, unsigned tag, void** out, size_t wanted) {
  const Slab::Taken taken = state(run).take(tag, wanted);
  if (taken.blocks != 0) pick_blocks(run, tag, out, taken);
  return taken;
}

// Clears the bits that the count has promised. Fills `out` from its end, so that a stack hands
// the blocks out in ascending order.
void Zone::pick_blocks(size_t run, unsigned tag, void** out, Slab::Taken taken) {
  const size_t size = kClasses[tag].size;
  const size_t capacity = kClasses[tag].blocks;
  size_t missing = taken.blocks;
  // The first guess is right for a run that is being used up in order.
  for (size_t index = (capacity - taken.left - missing) / 64; missing != 0;) {
    auto& word = bitmap(run, index);
    char* const first = address_of(run) + index * 64 * size;
    uint64_t free = word.load(std::memory_order_relaxed);
    uint64_t rest = free;
    size_t slot = missing;
    for (; rest != 0 && slot != 0; rest &= rest - 1) {
      out[--slot] = first + std::countr_zero(rest) * size;
    }
    // Acquire: the blocks' last owners are done with them.
    if (free != 0 && !word.compare_exchange_strong(free, rest, std::memory_order_acquire)) continue;
    missing = slot;
    if (++index * 64 >= capacity) index = 0;
  }
}

void Zone::keep_remainder(size_t run, unsigned tag, Habits* habits) {
  if (habits == nullptr || habits->core == 0) return advertise(run, tag);
  if (const size_t displaced = habits->current[tag].exchange(run + 1); displaced != 0) {
    advertise(displaced - 1, tag);
  }
}

void Zone::share_current_runs(Habits& habits) {
  for (unsigned tag = 1; tag <= kLastClass; ++tag) {
    if (habits.current[tag] == 0) continue;
    if (const size_t run = habits.current[tag].exchange(0); run != 0) advertise(run - 1, tag);
  }
}

void Zone::advertise(size_t run, unsigned tag) {
  if (state(run).free_blocks(tag) != 0) partial_.insert(tag, run);
}

// From the core's home; else from the highest SuperSlab with room that is not another core's
// home, which becomes this one's; else from anywhere.
size_t Zone::claim_run(size_t slabs, Habits* habits) {
  const uint16_t core = habits != nullptr ? habits->core : 0;
  const size_t home = core != 0 ? habits->home : 0U;
  if (home != 0) {
    if (const size_t run = free_.claim_in_word(home - 1, slabs); run != kNone) return run;
  }
  for (size_t word = free_.word_with_room(slabs); word != kNone;
       word = word == 0 ? kNone : free_.word_with_room(slabs, word - 1)) {
    if (core != 0 && (homes_[word] & kLivedIn) != 0) continue;
    const size_t run = free_.claim_in_word(word, slabs);
    if (run == kNone) continue;
    if (core == 0) {
      free_.correct_around(word);
    } else {
      const size_t left = habits->home.exchange(word + 1);
      if (left != 0) homes_[left - 1] = core;
      homes_[word] = core | kLivedIn;
    }
    return run;
  }
  return free_.claim_lowest(slabs);
}

// The new run has `taken` blocks promised to the caller, which keeps it from retiring.
size_t Zone::open_run(unsigned tag, unsigned taken, Habits* habits) {
  const SizeClass& shape = kClasses[tag];
  const size_t run = claim_run(shape.slabs, habits);
  if (run == kNone) return kNone;
  for (unsigned slab = 0; slab < shape.slabs; ++slab) {
    tags_[run + slab] = tag;
    extents_[run + slab] = slab;
  }
  for (size_t block = 0; block < shape.blocks; block += 64) {
    const uint64_t bits = ~uint64_t{0} >> (64 - std::min<size_t>(64, shape.blocks - block));
    bitmap(run, block / 64).store(bits, std::memory_order_relaxed);
  }
  usage_->slabs.add(shape.slabs);
  usage_->classes[tag].runs.add(1);
  state(run).open(tag, shape.blocks - taken);  // publishes all of the above
  // The next run will probably lie just below.
  for (size_t below = 1; below <= std::min<size_t>(run, 3); ++below)
    prefetch_line(&lines_[run - below]);
  return run;
}

void Zone::prefetch(unsigned tag, std::span<void* const> blocks) const {
  const SizeClass& shape = kClasses[tag];
  for (void* block : blocks) {
    if (!contains(block)) continue;
    size_t run = slab_of(block);
    if (shape.slabs > 1) run -= extents_[run];
    const size_t index = shape.index_of(static_cast<char*>(block) - address_of(run));
    prefetch_line(&lines_[run]);
    prefetch_line(&bitmap(run, index / 64));
  }
}

size_t Zone::give_blocks(void* const* blocks, size_t count) {
  size_t done = 0;
  while (done < count && contains(blocks[done])) {
    const unsigned tag = tag_of(blocks[done]);
    const size_t first = done;
    do {
      done += give_to_run(blocks + done, count - done);
    } while (done < count && contains(blocks[done]) && tag_of(blocks[done]) == tag);
    usage_->classes[tag].blocks.subtract(done - first);
  }
  return done;
}

// Gives back the leading blocks that share a run, with one atomic for each bitmap word.
size_t Zone::give_to_run(void* const* blocks, size_t count) {
  const size_t slab = slab_of(blocks[0]);
  const unsigned tag = tags_[slab];
  if (!is_small(tag)) os::die("free(%p): double free, its slab is not in use", blocks[0]);
  const SizeClass& shape = kClasses[tag];
  const size_t run = shape.slabs == 1 ? slab : slab - extents_[slab];
  char* const start = address_of(run);

  size_t word = 0;
  uint64_t bits = 0;
  const auto twice = [&](uint64_t clash) {
    os::die("free(%p): double free of a block of %u bytes",
            start + (word * 64 + std::countr_zero(clash)) * shape.size, shape.size);
  };
  const auto set_bits = [&] {
    const uint64_t before = bitmap(run, word).fetch_add(bits, std::memory_order_release);
    if ((before & bits) != 0) twice(before & bits);
  };

  size_t given = 0;
  for (; given < count; ++given) {
    const size_t offset = static_cast<char*>(blocks[given]) - start;
    if (offset >= shape.slabs * kSlabSize) break;
    const size_t index = shape.index_of(offset);
    if (index * shape.size != offset || index >= shape.blocks) {
      os::die("free(%p): not the start of a block of %u bytes", blocks[given], shape.size);
    }
    if (given != 0 && index / 64 != word) {
      set_bits();
      bits = 0;
    }
    word = index / 64;
    const uint64_t bit = uint64_t{1} << index % 64;
    if ((bits & bit) != 0) twice(bit);
    bits |= bit;
  }
  set_bits();  // an add, because x86 has no fetch-or; the bits are clear in a correct program

  const Slab::Given outcome = state(run).give(tag, given);
  if (outcome == Slab::Given::kToExhausted) partial_.insert(tag, run);
  if (outcome == Slab::Given::kRetired) retire_run(run, tag);
  return given;
}

void Zone::retire_run(size_t run, unsigned tag) {
  // Before the release, or this could erase the hint of the next run to be opened here.
  if (partial_.contains(tag, run)) partial_.erase(tag, run);
  std::memset(&tags_[run], kNoTag, kClasses[tag].slabs);
  usage_->classes[tag].runs.subtract(1);
  usage_->slabs.subtract(kClasses[tag].slabs);
  release(run, kClasses[tag].slabs);
}

}  // namespace hugeslab::heap
