/* src/heap/free_map.cpp and max_tree.hpp: threads claim and release spans of a free map, while the
 * dead ends of searches lower the tree that says how long a span can start in each word. A word has
 * one or two units here, and a line of the tree has two entries.
 *
 * Shown: a claim wins all of its units or none, and no unit has two owners; of claims that overlap,
 * one succeeds; and at rest the tree hides no free span.
 */
#if defined(SHAPE_parts_of_words)
#define THREADS 2
#define WORDS 2
#define BITS 2
#define LONGEST 3
#define LEVELS 2
#elif defined(SHAPE_whole_words)
#define THREADS 2
#define WORDS 3
#define BITS 1
#define LONGEST 2
#define LEVELS 3
#elif defined(SHAPE_three_threads)
#define THREADS 3
#define WORDS 2
#define BITS 1
#define LONGEST 2
#define LEVELS 2
#endif

#define UNITS (WORDS * BITS)
#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define MAX(a, b) ((a) > (b) -> (a) : (b))
#define SPAN(first, last) ((2 << (last)) - (1 << (first)))
#define WORD(word) SPAN((word) * BITS, (word) * BITS + BITS - 1)
#define MASK(word) (SPAN(first, last) & WORD(word))
#define IS_FREE(unit) (free >> (unit) & 1)
#define AT(level, index) hint[(level) * 4 + (index)]
#define RAISE(level, index, value) AT(level, index) = MAX(AT(level, index), MIN(value, LONGEST))

byte free; /* a bit for each unit */
byte hint[LEVELS * 4];

/* For the checks. */
byte owned, free_at_first;
bool claim_won, claim_lost, claim_was_hopeless;
byte started, finished;

/* These two make one load for each word, and move `end` or `start` over the free units. */
inline free_from(unit) {
  do
  :: atomic {
      do
      :: IS_FREE(end) -> end++; if :: end % BITS == 0 -> break :: else fi
      :: else -> stop = true; break
      od;
      if :: stop || end - (unit) >= LONGEST || end == UNITS -> stop = false; break :: else fi
    }
  od
}

inline free_below() {
  do
  :: atomic {
      do
      :: start != 0 && IS_FREE(start - 1) -> start--; if :: start % BITS == 0 -> break :: else fi
      :: else -> stop = true; break
      od;
      if :: stop || first - start >= LONGEST || start == 0 -> stop = false; break :: else fi
    }
  od
}

/* A loop of compare-and-swap that only raises acts at one instant. */
inline raise_from() {
  do
  :: atomic { level < LEVELS; RAISE(level, index, value); level++; index = index / 2 }
  :: atomic { level == LEVELS; level = 0; index = 0; value = 0; break }
  od
}

inline raise() {
  do
  :: atomic {
      word <= last / BITS;
      value = end - MAX(start, word * BITS); level = 1; index = word / 2;
      do
      :: word <= last / BITS && word / 2 == index ->
#ifdef BUG_a_release_may_lower
        AT(0, word) = 0;
#endif
        RAISE(0, word, end - MAX(start, word * BITS)); word++
      :: else -> break
      od
    };
    raise_from()
  :: word > last / BITS -> break
  od
}

/* The words between the first and the last are stored plainly. */
inline set_bits() {
  do
  :: atomic {
      word <= last / BITS;
      assert((free & MASK(word)) == 0);
#ifdef BUG_part_of_a_word_is_stored
      free = (word != last / BITS -> free & ~WORD(word) : free) | MASK(word);
#else
      free = (word != first / BITS && word != last / BITS -> free & ~WORD(word) : free) | MASK(word);
#endif
      word++
    }
  :: atomic { word > last / BITS; word = 0; start = first; end = last; break }
  od
}

/* Of the word `first`. It is loaded again for the span at its top. */
inline hint_for(result) {
  atomic {
    start = free & WORD(first);
    result = (start == WORD(first) -> BITS : start != 0);
    end = first * BITS + BITS - 1;
    start = (start == WORD(first) -> first * BITS : (IS_FREE(end) -> end : UNITS));
    end = start
  };
  if
  :: start != UNITS -> free_from(start)
  :: else
  fi;
  atomic { result = MIN(MAX(result, end - start), LONGEST); start = 0; end = 0 }
}

/* Its first look is only a guess, so here it is any value. The line is not loaded at one instant. */
inline lower_parent() {
  if
  :: value < AT(level + 1, index) ->
    AT(level + 1, index) = value;
#ifndef BUG_no_second_look_at_the_line
    stop = AT(level, 2 * index) > value;
    stop = stop || AT(level, 2 * index + 1) > value;
    if
    :: atomic { stop; level++; value = LONGEST }; raise_from()
    :: else
    fi
#endif
  :: else
  fi
}

inline correct() {
  hint_for(last);
  if
  :: last >= AT(0, first)
  :: else ->
    AT(0, first) = last;
#ifndef BUG_no_second_look_at_the_words
    hint_for(value);
    if
    :: atomic { value > last; index = first }; raise_from()
    :: else
    fi;
#endif
    atomic { level = 0; index = first / 2; first = 0; last = 0; select (value : 0 .. LONGEST - 1) };
    lower_parent()
  fi
}

#ifdef BUG_claims_go_both_ways
#define NEXT (_pid == 1 -> first / BITS + last / BITS - word : word)
#else
#define NEXT word
#endif

proctype thread() {
  byte first, last, word, start, end, level, index, value;
  bool stop;

  atomic {
    started == _pid - 1; /* the threads are alike, so one order of starting stands for all */
    started++;
    if
    :: select (first : 0 .. WORDS - 1); goto dead_end_in_a_word
    :: select (level : 0 .. LEVELS - 2);
      select (index : 0 .. (WORDS - 1) >> level + 1);
      select (value : 0 .. LONGEST - 1);
      goto dead_end_in_a_line
    :: select (first : 0 .. UNITS - 1);
      select (last : first .. UNITS - 1);
      word = first / BITS
    fi;
    if
    :: (owned & SPAN(first, last)) == SPAN(first, last) ->
      owned = owned ^ SPAN(first, last);
      goto release
    :: claim_was_hopeless = claim_was_hopeless || (SPAN(first, last) & ~free_at_first) != 0
    fi
  };

  do /* claim */
  :: atomic { word <= last / BITS && (free & MASK(NEXT)) == MASK(NEXT); free = free ^ MASK(NEXT); word++ }
  :: atomic {
      word <= last / BITS && (free & MASK(NEXT)) != MASK(NEXT);
      claim_lost = true;
      if
#ifndef BUG_claims_go_both_ways
      :: word != first / BITS -> last = word * BITS - 1; word = first / BITS
#endif
      :: else -> goto done
      fi
    };
#ifdef BUG_roll_back_leaves_the_hints
    set_bits();
    goto done
#else
    goto release
#endif
  :: atomic {
      word > last / BITS;
      assert((owned & SPAN(first, last)) == 0);
      claim_won = true;
#ifdef BUG_zeroes_a_word_that_it_shares
      word = first / BITS;
#else
      word = (first + BITS - 1) / BITS;
#endif
      break
    }
  od;
  do /* zero */
  :: atomic { word < (last + 1) / BITS; AT(0, word) = 0; word++ }
  :: atomic { word >= (last + 1) / BITS; owned = owned | SPAN(first, last); goto done }
  od;

release:
  set_bits();
#ifndef BUG_the_words_below_are_forgotten
  free_below();
#endif
  free_from(last);
  word = start / BITS;
  raise();
  goto done;

dead_end_in_a_word:
  correct();
  goto done;
dead_end_in_a_line:
  lower_parent();
done:
  atomic {
    first = 0; last = 0; word = 0; start = 0; end = 0; level = 0; index = 0; value = 0; stop = false;
    finished++
  }
}

#define LENGTH(unit) MIN(IS_FREE(unit) * (1 + IS_FREE(unit + 1) * (1 + IS_FREE(unit + 2))), LONGEST)

/* The tree starts exact, or too high from some level up. */
init {
  byte unit, level, stale;

  atomic {
    select (free : 0 .. (1 << UNITS) - 1);
    free_at_first = free;
    owned = (1 << UNITS) - 1 - free;
    select (stale : 0 .. LEVELS);
    for (unit : 0 .. UNITS - 1) {
      for (level : 0 .. LEVELS - 1) {
        RAISE(level, unit / BITS >> level, (level >= stale -> LONGEST : LENGTH(unit)))
      }
    }
    for (unit : 1 .. THREADS) { run thread() }
    stale = 0
  }
  atomic {
    finished == THREADS;
    assert(claim_won || !claim_lost || claim_was_hopeless);
#ifndef BUG_claims_go_both_ways
    assert(free + owned == (1 << UNITS) - 1 && (free & owned) == 0);
    for (unit : 0 .. UNITS - 1) {
      for (level : 0 .. LEVELS - 1) { assert(AT(level, unit / BITS >> level) >= LENGTH(unit)) }
    }
#endif
    skip
  }
}
