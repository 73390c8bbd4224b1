/* src/heap/slab.hpp and zone_small.cpp: threads take and give the blocks of runs, which open for
 * either of two classes, retire, and open again. A hint is one bit here; hints.pml has the tree.
 *
 * Shown: no block has two owners or the wrong class; a taker finds the bits that the count promised
 * without waiting; nobody holds a block of a run that retires; and at rest the counts match the
 * bitmaps, and every free block can be found.
 */
#if defined(SHAPE_two_classes)
#define THREADS 2
#define RUNS 1
#define CLASSES 2
#define CALLS (_pid == 0 -> 2 : 3)
#elif defined(SHAPE_two_runs)
#define THREADS 2
#define RUNS 2
#define CLASSES 1
#define CALLS (_pid == 0 -> 2 : 3)
#elif defined(SHAPE_three_threads)
#define THREADS 3
#define RUNS 1
#define CLASSES 1
#define CALLS (_pid == 0 -> 1 : 2)
#endif

#define CAPACITY 3
#define ALL 7
#define COUNT(bits) (((bits) & 1) + ((bits) >> 1 & 1) + ((bits) >> 2 & 1))

byte stock[RUNS]; /* tag << 4 | free */
byte bitmap[RUNS];
byte tags[RUNS];
bool in_use[RUNS];          /* the free map */
byte partial[CLASSES + 1];  /* a bit for each run */
byte current[CLASSES + 1];  /* the one core's Habits::current: run + 1 */
byte owned[RUNS];           /* for the checks: the blocks that are out */
byte finished;

#define FREE_IN(word, class) ((word) >> 4 == (class) -> (word) & 15 : 0)
#define HINTED(class, r) (partial[class] >> (r) & 1)

inline insert(r) { partial[tag] = partial[tag] | 1 << (r) }
inline erase(r) { partial[tag] = partial[tag] & ~(1 << (r)) }

inline advertise(r) {
  if
  :: FREE_IN(stock[r], tag) != 0 -> insert(r)
  :: else
  fi
}

/* Slab::take. Its loop retries on any change, so it acts at one instant, as here. */
inline take() {
  atomic {
#ifdef BUG_take_ignores_the_class
    left = stock[slab] & 15;
#else
    left = FREE_IN(stock[slab], tag);
#endif
    missing = (left < wanted -> left : wanted);
    left = left - missing;
    stock[slab] = stock[slab] - missing;
    wanted = wanted - missing;
    got = got || missing != 0
  }
}

/* Takes the lowest bits that it sees, by compare-and-swap. */
inline pick_blocks() {
  if
  :: atomic {
      missing != 0;
      assert(COUNT(bitmap[slab]) >= missing && tags[slab] == tag);
      do
      :: missing != 0 ->
        bits = bitmap[slab] & -bitmap[slab];
        assert((owned[slab] & bits) == 0);
        bitmap[slab] = bitmap[slab] ^ bits;
        owned[slab] = owned[slab] | bits;
        mine[slab] = mine[slab] | bits;
        missing--
      :: else -> break
      od;
      bits = 0
    }
  :: missing == 0
  fi
}

inline keep_remainder() {
  if
  :: left != 0 && !has_habits -> advertise(slab)
  :: atomic { left != 0 && has_habits; slab++; left = current[tag]; current[tag] = slab; slab = left; left = 0 };
#ifndef BUG_displaced_run_is_forgotten
    if
    :: slab != 0 -> advertise(slab - 1)
    :: else
    fi
#else
    skip
#endif
  :: left == 0
  fi
}

inline take_blocks() {
  if
  :: atomic { has_habits && current[tag] != 0; slab = current[tag] - 1 };
    take();
    pick_blocks();
    if
    :: atomic { left == 0 && HINTED(tag, slab); erase(slab) };
#ifdef BUG_stale_hint_erased_without_a_second_look
      skip
#else
      advertise(slab)
#endif
    :: left != 0 || !HINTED(tag, slab)
    fi
  :: !has_habits || current[tag] == 0
  fi;

  do
  :: atomic { wanted != 0 && partial[tag] != 0; slab = (HINTED(tag, 1) -> 1 : 0); left = 0 };
#ifdef BUG_hint_erased_after_the_take
    take();
    erase(slab);
    pick_blocks();
    keep_remainder()
#else
    if
    :: atomic { HINTED(tag, slab); erase(slab) };
      take();
      pick_blocks();
      keep_remainder()
    :: !HINTED(tag, slab)
    fi
#endif
  :: wanted == 0 || partial[tag] == 0 -> break
  od;

  /* open_run */
  if
  :: atomic {
      !got && !(in_use[0] && in_use[RUNS - 1]);
      slab = (in_use[RUNS - 1] -> 0 : RUNS - 1);
      in_use[slab] = true
    };
    atomic { assert(owned[slab] == 0); tags[slab] = tag; bitmap[slab] = ALL };
    atomic { missing = wanted; left = CAPACITY - wanted; stock[slab] = tag << 4 | left };
    pick_blocks();
    keep_remainder()
  :: got || (in_use[0] && in_use[RUNS - 1])
  fi
}

inline set_bits() {
  atomic { assert((bitmap[slab] & bits) == 0); bitmap[slab] = bitmap[slab] | bits }
}

inline give_to_run() {
#ifndef BUG_count_raised_before_the_bits
  set_bits();
#endif
  atomic { /* Slab::give; `left` is the count before */
    assert(stock[slab] >> 4 == tag);
    left = FREE_IN(stock[slab], tag);
    got = left + COUNT(bits) == CAPACITY;
    stock[slab] = (got -> 0 : stock[slab] + COUNT(bits))
  }
#ifdef BUG_count_raised_before_the_bits
  set_bits();
#endif
  if
  :: got -> /* retire_run */
#ifndef BUG_hint_erased_after_the_release
    erase(slab);
#endif
    atomic { assert(owned[slab] == 0 && bitmap[slab] == ALL); tags[slab] = 0; in_use[slab] = false };
#ifdef BUG_hint_erased_after_the_release
    erase(slab)
#endif
  :: !got && left == 0 -> insert(slab)
  :: else
  fi
}

active [THREADS] proctype thread() {
  byte calls, mine[RUNS];
  byte tag, slab, wanted, missing, left, bits;
  bool got, has_habits;

  do
  :: atomic {
      calls < CALLS;
      if :: tag = 1 :: tag = CLASSES fi;
      if :: wanted = 1 :: wanted = CAPACITY fi;
      if :: has_habits = true :: has_habits = false fi
    };
    take_blocks();
    goto next
  :: atomic {
      calls < CALLS && (mine[0] | mine[RUNS - 1]) != 0;
      if :: mine[0] != 0 -> slab = 0 :: mine[RUNS - 1] != 0 -> slab = RUNS - 1 fi;
      if :: bits = mine[slab] :: bits = mine[slab] & -mine[slab] fi;
      mine[slab] = mine[slab] ^ bits;
      owned[slab] = owned[slab] ^ bits;
      tag = tags[slab]
    };
    give_to_run();
next:
    atomic { calls++; tag = 0; slab = 0; wanted = 0; left = 0; bits = 0; got = 0; has_habits = 0 }
  :: atomic { calls == CALLS; finished++; mine[0] = 0; mine[RUNS - 1] = 0 }; break
  od
}

active proctype at_rest() {
  byte slab, free;
  atomic {
    finished == THREADS;
    for (slab : 0 .. RUNS - 1) {
      free = stock[slab] & 15;
      assert(stock[slab] >> 4 == tags[slab] && in_use[slab] == (tags[slab] != 0));
      assert(!in_use[slab] || (free == COUNT(bitmap[slab]) && (bitmap[slab] ^ owned[slab]) == ALL));
      assert(free < CAPACITY);
      assert(free == 0 || HINTED(tags[slab], slab) || current[tags[slab]] == slab + 1)
    }
    skip
  }
}
