/* src/heap/hint_sets.hpp under run_map.cpp: threads claim and release the words of a free map, and
 * advertise each change in a tree of hints. Words 0 and 1 share a leaf, and word 2 has another.
 *
 * Shown: at rest, a search from the root reaches every word that has something free.
 */
#define THREADS 3
#define WORDS 3
#define LEVELS 3

/* A word of the tree has two bits here, not 64. */
#define NODE(level, index) tree[(level) * 2 + (index) / 2]
#define BIT(index) (1 << ((index) % 2))
#define HAS(level, index) ((NODE(level, index) & BIT(index)) != 0)

bool free[WORDS];
byte tree[LEVELS * 2];
byte started, finished;

inline mark() {
  do
  :: atomic { level < LEVELS && HAS(level, index); level++; index = index / 2 }
  :: level < LEVELS && !HAS(level, index) ->
    atomic { NODE(level, index) = NODE(level, index) | BIT(index); level++; index = index / 2 }
  :: level == LEVELS -> break
  od
}

inline clear() {
  atomic {
    emptied = NODE(level, index) == BIT(index);
    NODE(level, index) = NODE(level, index) & ~BIT(index)
  }
}

inline erase() {
  clear();
  do /* prune */
  :: atomic { emptied && level + 1 < LEVELS; level++; index = index / 2 };
    clear();
#ifndef BUG_no_second_look_at_the_child
    if
    :: NODE(level - 1, index * 2) != 0 -> mark(); break
    :: else
    fi
#endif
  :: !emptied || level + 1 >= LEVELS -> break
  od
}

inline advertise() {
  do
  :: atomic { wanted = free[word]; level = 0; index = word; emptied = false };
    if
    :: HAS(0, word) == wanted -> break
    :: !HAS(0, word) && wanted -> mark()
    :: HAS(0, word) && !wanted -> erase()
    fi;
#ifdef BUG_no_second_look_at_the_word
    break
#endif
  od
}

proctype thread() {
  byte word, level, index;
  bool wanted, emptied;

  atomic {
    started == _pid - 1; /* the threads are alike, so one order of starting stands for all */
    started++;
    if :: word = 0 :: word = 1 :: word = 2 fi;
    free[word] = !free[word]
  }
  advertise();
  atomic { finished++; word = 0; level = 0; index = 0; wanted = false; emptied = false }
}

#define FOUND(word) (!free[word] || (HAS(0, word) && HAS(1, word / 2) && HAS(2, 0)))

init {
  byte word, level, index;

  atomic {
    for (word : 0 .. WORDS - 1) {
      if
      :: free[word] = true; level = 0; index = word; mark()
      :: skip
      fi
    }
    level = 0; index = 0;
    for (word : 1 .. THREADS) { run thread() }
  }
  finished == THREADS;
  assert(FOUND(0) && FOUND(1) && FOUND(2))
}
