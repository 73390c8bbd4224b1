/* src/heap/run_map.cpp and max_tree.hpp: threads claim and release in two neighbouring words of a
 * free map, and refresh the tree that says how long a run can start in each. Here a word is one
 * unit and has a leaf of its own.
 *
 * Shown: at rest, every entry of the tree is exact.
 */
#define THREADS 3

bool free[2];
byte leaf[2];
byte root; /* a cell of two entries, of two bits each */
byte started, finished;

#define REACH(word) (free[word] -> 1 + (word == 0 && free[1]) : 0)

/* One load for each word of the map. */
inline reach_of_word() {
  wanted = free[word];
  if
  :: word == 0 && wanted -> wanted = 1 + free[1]
  :: else
  fi
}

inline greatest_of_leaf() { wanted = seen & ~(3 << 2 * word) | leaf[word] << 2 * word }

inline settle(cell, is_leaf) {
  atomic { seen = cell; wrote = false };
  do
  :: if
    :: is_leaf -> reach_of_word()
    :: else -> greatest_of_leaf()
    fi;
    if
    :: atomic { wanted == seen; wanted = 0; seen = 0 }; break
    :: atomic { wanted != seen && cell != seen; seen = cell; wanted = 0 }
    :: atomic { wanted != seen && cell == seen; cell = wanted; seen = wanted; wrote = true };
#ifdef BUG_no_second_look_after_writing
      break
#endif
    fi
  od
}

proctype thread() {
  byte word, last, seen, wanted;
  bool wrote;

  atomic {
    started == _pid - 1; /* the threads are alike, so one order of starting stands for all */
    started++;
    if :: last = 0 :: last = 1 fi;
    free[last] = !free[last]
  }
#ifdef BUG_the_word_before_is_forgotten
  word = last;
#else
  word = (last == 1 && free[0] -> 0 : last);
#endif
  do
  :: settle(leaf[word], true);
    if
    :: wrote -> settle(root, false)
    :: else
    fi;
    if
    :: atomic { word < last; word++; wrote = false }
    :: atomic { word == last; finished++; word = 0; last = 0; wrote = false }; break
    fi
  od
}

init {
  atomic {
    if :: free[0] = true :: skip fi;
    if :: free[1] = true :: skip fi;
    leaf[0] = REACH(0); leaf[1] = REACH(1); root = leaf[0] | leaf[1] << 2;
    run thread(); run thread(); run thread()
  }
  finished == THREADS;
  assert(leaf[0] == REACH(0) && leaf[1] == REACH(1) && root == (leaf[0] | leaf[1] << 2))
}
