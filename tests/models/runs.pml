/* src/heap/runs.cpp, marks.hpp and Heap::try_mark: threads take and free the blocks of the run at
 * one tile, which retires and opens again for either of two classes. A group of marks has two
 * blocks here. Class 1 has three blocks, and class 2 has two or one. A list is one bit;
 * bit_sets.pml has the tree.
 *
 * Shown: no block has two owners or the wrong class; a run retires only when all of it is marked;
 * and a listed run has a mark. At rest no block is lost and no run collects unlisted. Once every
 * block is back, recount_all retires the run, and that is needed only if calls have overlapped.
 */
#if defined(SHAPE_one_thread_falls_behind)
#define THREADS 2
#define CALLS (_pid == 1 -> 2 : 5)
#elif defined(SHAPE_three_threads)
#define THREADS 3
#define CALLS (_pid == 1 -> 2 : 1)
#endif

#define ALL ((1 << blocks) - 1)
#define ALL_OF(group) (ALL & 3 << 2 * (group))
#define COUNT(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2))
#define LOWEST(set) ((set) & -(set))

byte marks;     /* a bit for each block */
byte kind;      /* the tile's tag */
byte blocks;    /* this and the next two are the record */
short out;
bool held;      /* then the run collects */
bool listed[3]; /* by class */
bool claimed;   /* the tiles, in the free map */

/* For the checks. */
byte owned;     /* the blocks without a mark */
byte idle;      /* those that the program or a cache has, and any thread may free */
byte in_calls, finished;
bool overlapped;

inline insert() {
  atomic { assert(held && !listed[tag] && marks != 0 && kind == tag); listed[tag] = true }
}

inline own(set) {
  assert(kind == tag && (owned & (set)) == 0 && ((set) & ~ALL) == 0);
  owned = owned | set;
  mine = mine | set
}

inline take_group(group) {
  atomic {
    seen = marks & ALL_OF(group);
    taken = (COUNT(seen | mine) <= wanted -> seen : (COUNT(mine) < wanted -> LOWEST(seen) : 0));
    left = left + COUNT(seen ^ taken);
#ifndef BUG_line_cleared_once_its_marks_are_taken
    seen = ALL_OF(group)
#endif
  };
#ifdef BUG_flag_cleared_before_the_marks
  held = held && (left != 0 || blocks > 2);
#endif
  atomic {
    marks = marks & ~(taken == seen -> ALL_OF(group) : taken);
    own(taken); seen = 0; taken = 0
  }
}

inline take_from() {
  count = out;
  take_group(0);
  if
  :: blocks > 2 -> take_group(1)
  :: else
  fi;
  if
  :: atomic { out == count; count = 0; wanted = 0 }
  :: atomic { out != count; count = 0; wanted = 0 }; /* it has missed marks, or the count is stale */
#ifdef BUG_take_trusts_a_change_of_the_count
    goto let_go;
#endif
    seen = marks & ALL_OF(0);
    if
    :: atomic { (seen | marks & ALL_OF(1)) != 0; seen = 0; goto let_go }
    :: (seen | marks & ALL_OF(1)) == 0
    fi
  fi;
  atomic {
    assert(mine != 0);
#ifndef BUG_take_counts_what_it_leaves_as_out
    out = blocks - left
#else
    out = blocks
#endif
  };
  if
  :: left != 0 -> insert()
#ifdef BUG_flag_stays_set_when_all_are_out
  :: else
#else
  :: else -> held = false
#endif
  fi
}

/* Of the record, other threads can reach only the count, until the run is listed. */
inline open() {
  atomic {
    if :: blocks = 4 - tag :: tag == 2 -> blocks = 1 fi;
    wanted = (wanted < blocks -> wanted : blocks);
    out = wanted; held = wanted < blocks
  };
  atomic {
    assert(kind == 0 && marks == 0);
    kind = tag;
    own((1 << wanted) - 1); wanted = 0
  };
  if
  :: mine != ALL ->
#ifdef BUG_listed_before_its_marks_are_set
    listed[tag] = true; marks = ALL ^ mine
#else
    marks = ALL ^ mine; insert()
#endif
  :: else
  fi
}

/* A thread that finds the flag set only marks: in Heap::try_mark and Zone::give alike. */
inline try_to_hold() {
  if
  :: held
#ifdef BUG_flag_set_by_a_store
  :: !held -> atomic { won = true; held = true }
#else
  :: !held -> atomic { won = !held; held = true }
#endif
  fi
}

inline set_mark() {
  atomic {
    assert((marks & mine) == 0 && kind == tag);
    marks = marks | mine; owned = owned ^ mine; mine = 0
  }
}

inline check_rest() {
  assert(claimed == (kind != 0) && marks + owned == (claimed -> ALL : 0) && owned == idle);
  assert(!listed[1] || kind == 1);
  assert(!listed[2] || kind == 2);
  assert(!claimed || held == listed[kind]);
  assert(overlapped || claimed == (owned != 0))
}

inline begin_call() { overlapped = overlapped || in_calls != 0; in_calls++ }

/* The last thread to finish frees what is left, and then runs recount_all. */
proctype thread() {
  byte calls, tag, mine, wanted, seen, taken, left;
  short count;
  bool won, is_last;

next:
  atomic {
    if
    :: !is_last && calls < CALLS ->
      calls++; begin_call();
      if
      :: if :: tag = 1 :: tag = 2 fi;
        if
        :: listed[tag] -> listed[tag] = false; select (wanted : 1 .. 3); goto take
        :: listed[tag] -> goto recount /* recount_all */
        :: !claimed -> claimed = true; select (wanted : 1 .. 3); goto take_new
        :: else -> goto done
        fi
      :: idle & 1 -> mine = 1
      :: idle & 2 -> mine = 2
      :: idle & 4 -> mine = 4
      fi
    :: !is_last && calls == CALLS ->
      finished++; calls = 0;
      if
      :: finished == THREADS -> is_last = true; goto next
      :: else -> goto exit
      fi
    :: is_last ->
      check_rest();
      if
      :: idle != 0 -> begin_call(); mine = LOWEST(idle)
      :: idle == 0 && claimed ->
        assert(calls == 0); calls++; begin_call(); tag = kind; goto recount
      :: else -> goto exit
      fi
    fi;
    idle = idle ^ mine; tag = kind;
    if
    :: blocks == 1 -> owned = 0; mine = 0; goto retire
    :: else -> goto give
    fi
  };

take:
  take_from();
  goto done;
take_new:
  open();
  goto done;

give:
#if defined(BUG_mark_before_the_flag)
  set_mark(); try_to_hold();
#elif defined(BUG_marks_whatever_the_flag_says)
  if :: try_to_hold() :: skip fi; set_mark();
#else
  try_to_hold(); set_mark();
#endif
  if
  :: won -> goto let_go
  :: else
  fi;
  /* The count goes down plainly. The atomic way is the case that nothing comes between, and it
   * then looks at marks that may be another run's, which can say anything. */
  count = out - 1;
  atomic {
    out = count;
    if
    :: count > 0 -> count = 0; goto done
    :: count = 0
    fi
  };
recount:
  atomic {
    if
#if defined(BUG_recount_only_looks_at_the_list)
    :: listed[tag]
#elif defined(BUG_recount_erases_from_any_list)
    :: listed[kind] -> listed[kind] = false
#else
    :: listed[tag] -> listed[tag] = false
#endif
    :: else -> goto done
    fi
  };
let_go:
  atomic { assert(held && kind == tag); won = false; seen = marks & ALL_OF(0) };
  seen = seen | marks & ALL_OF(1);
  if
  :: atomic { seen != ALL; out = blocks - COUNT(seen); seen = 0 }; insert(); goto done
  :: atomic { seen == ALL; marks = 0; seen = 0 }
  fi;
retire:
#ifdef BUG_tiles_released_before_the_tag_is_cleared
  claimed = false;
#endif
  atomic { assert(owned == 0 && marks == 0 && !listed[tag]); kind = 0 };
#ifndef BUG_tiles_released_before_the_tag_is_cleared
  claimed = false;
#endif

done:
  atomic { idle = idle | mine; mine = 0; tag = 0; left = 0; in_calls--; goto next };
exit:
  skip
}

/* The run starts in use, with some of its blocks out. */
init {
  byte tag;

  atomic {
    select (tag : 1 .. 2);
    kind = tag; blocks = 4 - tag; claimed = true;
    select (owned : 1 .. ALL);
    idle = owned; marks = ALL ^ owned; out = COUNT(owned);
    held = marks != 0; listed[tag] = held;
    for (tag : 1 .. THREADS) { run thread() }
    tag = 0
  }
}
