/* src/heap/run_map.cpp and max_tree.hpp: threads claim and release in two neighbouring words of a
 * free map, and refresh the tree that says how long a run can start in each. Here a word is one
 * unit and has a leaf of its own.
 *
 * A release raises the leaves from one look. A claim corrects them, or leaves them as they are.
 *
 * Shown: at rest no leaf is too low, and the root is exact.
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

inline raise(cell) {
#ifdef BUG_a_release_may_lower
  atomic { wrote = cell != end - word; cell = end - word }
#else
  atomic { wrote = cell < end - word; cell = (wrote -> end - word : cell) }
#endif
}

proctype thread() {
  byte word, last, end, seen, wanted;
  bool releases, wrote;

  atomic {
    started == _pid - 1; /* the threads are alike, so one order of starting stands for all */
    started++;
    if :: last = 0 :: last = 1 fi;
    free[last] = !free[last];
    releases = free[last]
  }
  if
  :: !releases -> goto done
  :: skip
  fi;
#ifdef BUG_the_word_before_is_forgotten
  word = last;
#else
  word = (last == 1 && free[0] -> 0 : last);
#endif
  end = (releases -> last + free[last] : 0);
  end = (end == 1 && last == 0 -> 1 + free[1] : end);
  do
  :: if
    :: releases -> raise(leaf[word])
    :: else -> settle(leaf[word], true)
    fi;
    if
    :: wrote -> settle(root, false)
    :: else
    fi;
    if
    :: atomic { word < last; word++; wrote = false }
    :: word == last -> break
    fi
  od;
done:
  atomic { finished++; word = 0; last = 0; end = 0; releases = false; wrote = false }
}

init {
  atomic {
    if :: free[0] = true :: skip fi;
    if :: free[1] = true :: skip fi;
    leaf[0] = REACH(0); leaf[1] = REACH(1); root = leaf[0] | leaf[1] << 2;
    run thread(); run thread(); run thread()
  }
  finished == THREADS;
  assert(leaf[0] >= REACH(0) && leaf[1] >= REACH(1) && root == (leaf[0] | leaf[1] << 2))
}
