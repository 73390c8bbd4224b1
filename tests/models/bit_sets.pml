/* src/heap/bit_sets.hpp: threads erase members of one set, and insert those that they hold. Members
 * 0 and 1 share a leaf, and member 2 has another.
 *
 * Shown: a member belongs to the one thread that erases it; an insert that has stopped half way
 * hides no other; and at rest a search reaches every member.
 */
#define THREADS 3
#define MEMBERS 3
#define LEVELS 3
#define CALLS (_pid == 1 -> 2 : 1)

/* A word of the tree has two bits here, not 64. */
#define NODE(level, index) tree[(level) * 2 + (index) / 2]
#define BIT(index) (1 << ((index) % 2))
#define HAS(level, index) ((NODE(level, index) & BIT(index)) != 0)
#define FOUND(member) (!HAS(0, member) || (HAS(1, member / 2) && HAS(2, 0)))

byte tree[LEVELS * 2];

/* For the checks. */
byte held; /* the members that are out of the set */
bool has_erased;
byte finished;

inline mark() {
  do
  :: atomic {
      level < LEVELS && HAS(level, index);
#ifdef BUG_mark_stops_at_a_bit_that_is_set
      level = LEVELS
#else
      level++; index = index / 2
#endif
    }
  :: level < LEVELS && !HAS(level, index) ->
    atomic { NODE(level, index) = NODE(level, index) | BIT(index); level++; index = index / 2 }
  :: level == LEVELS -> break
  od
}

inline clear() {
  emptied = NODE(level, index) == BIT(index);
  NODE(level, index) = NODE(level, index) & ~BIT(index)
}

inline erase() {
#ifdef BUG_erase_answers_from_a_look
  won = HAS(0, index);
  atomic {
#else
  atomic {
    won = HAS(0, index);
#endif
    clear();
    assert(!won || (held >> index & 1) == 0);
    held = held | won << index; won = false; has_erased = true
  };
  do /* prune */
  :: atomic { emptied && level + 1 < LEVELS; level++; index = index / 2; clear() };
#ifndef BUG_no_second_look_at_the_child
    if
    :: NODE(level - 1, index * 2) != 0 -> mark(); break
    :: else
    fi
#endif
  :: !emptied || level + 1 >= LEVELS -> break
  od
}

proctype thread() {
  byte calls, member, level, index;
  bool emptied, won;

  do
  :: atomic { calls < CALLS; calls++; select (index : 0 .. MEMBERS - 1) };
    if
    :: atomic { held >> index & 1; held = held ^ 1 << index; member = index };
      mark();
      atomic { assert(has_erased || FOUND(member)); member = 0; level = 0; index = 0 }
    :: erase();
      atomic { level = 0; index = 0; emptied = false }
    fi
  :: atomic { calls == CALLS; finished++ }; break
  od
}

init {
  byte member, level, index;

  atomic {
    for (member : 0 .. MEMBERS - 1) {
      if
      :: level = 0; index = member; mark()
      :: held = held | 1 << member
      fi
    }
    level = 0; index = 0;
    for (member : 1 .. THREADS) { run thread() }
  }
  atomic {
    finished == THREADS;
    assert((tree[0] | tree[1] << 2) + held == (1 << MEMBERS) - 1);
    assert(FOUND(0) && FOUND(1) && FOUND(2))
  }
}
