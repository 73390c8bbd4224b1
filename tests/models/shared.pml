/* A shared heap: Heap::join and Heap::bury, Seats::take, and the way of blocks between stacks, a pool
 * and a run. Each process has one thread, and may die after any write, also while it buries another.
 * The kernel's locks on the members' numbers end with their holder. Stacks move as in the portable
 * front, which has the steps of a section and a claim as well. A batch is two blocks.
 *
 * Shown: no block has two owners, and no step waits. Once the dead are buried, their seats are free
 * and their stacks empty. A death loses only what its call had in hand: a batch at most, or one
 * block in a burial; and the pool's place or the run, if it held that.
 */
#if defined(SHAPE_busy_members)
#define PROCESSES 2
#define CALLS 3
#elif defined(SHAPE_a_newcomer)
#define PROCESSES 3
#define CALLS 1
#endif

#define DEATHS 2
#define MEMBERS 2
#define SEATS 2
#define CEILING 2
#define ALL 7
#define NONE 255
#define COUNT(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1))
#define LOWEST(set) ((set) & -(set))
#define SLOT(seat, position) slots[(seat) * CEILING + (position) - 1]
#define STACKED(seat) ((top[seat] > 0 -> SLOT(seat, 1) : 0) + (top[seat] > 1 -> SLOT(seat, 2) : 0))

mtype = { EMPTY, FULL, HELD };

byte locked;          /* the kernel's: a bit for each number */
byte member[SEATS];   /* + 1, or 0 for a free seat */
byte slots[SEATS * CEILING], top[SEATS]; /* a block is one bit */
bool claimed[SEATS];
mtype place;          /* the pool */
byte batch;
byte marks;           /* the run */
bool in_use, held, listed;

/* For the checks. */
byte program;         /* blocks that have been allocated; any process may free them */
byte deaths, gone, may_lose;
bool may_lose_run, may_lose_place;

inline may_die() {
  if
  :: skip
  :: deaths < DEATHS && calls != NONE -> deaths++; goto die
  fi
}
#define WRITE(action) atomic { action; may_die() }

inline hand_to_program(block) { assert(block != 0 && (program & block) == 0); program = program | block }

/* Seats::take. Building a front writes nothing that another reads until it is whole. */
inline take_seat() {
  do
  :: seat != NONE || at == SEATS -> break
#ifdef BUG_seat_taken_by_a_store
  :: seat == NONE && at < SEATS && member[at] == 0 -> WRITE(member[at] = number + 1; seat = at)
#else
  :: WRITE(seat == NONE && at < SEATS && member[at] == 0; member[at] = number + 1; seat = at)
#endif
  :: atomic { seat == NONE && at < SEATS && member[at] != 0; at++ }
  od;
  at = 0
}

/* With one thread to a front, only a death can have left it claimed. */
inline claim() { WRITE(assert(!claimed[seat] && member[seat] == number + 1); claimed[seat] = true) }
inline unclaim() { WRITE(claimed[seat] = false) }

inline push(block) {
  claim();
#ifdef BUG_top_moves_before_the_copy
  WRITE(top[seat]++);
  WRITE(SLOT(seat, top[seat]) = block; hand = hand ^ (block));
#else
  SLOT(seat, top[seat] + 1) = block;
  WRITE(top[seat]++; hand = hand ^ (block));
#endif
  unclaim()
}

/* Zone::give, Heap::try_mark and what follows them, for the block in hand. The count is only a hint,
 * so any mark may lead to a recount; runs.pml has the count. */
inline give() {
  if
  :: held
  :: !held -> WRITE(in_run = !held; held = true)
  fi;
  WRITE(assert(in_use && (marks & hand) == 0); marks = marks | hand; hand = 0);
  if
  :: in_run
  :: WRITE(!in_run && listed; listed = false; in_run = true)
  :: !in_run
  fi;
  if
  :: in_run && marks != ALL -> WRITE(listed = true; in_run = false)
  :: WRITE(in_run && marks == ALL; assert(program == 0); marks = 0);
    WRITE(in_use = false; in_run = false)
  :: !in_run
  fi
}

/* Zone::take_from or Zone::open, for a batch. */
inline take() {
  if
  :: WRITE(listed; listed = false; in_run = true);
    atomic {
      assert(marks != 0);
      hand = LOWEST(marks); hand = hand | LOWEST(marks ^ hand); at = marks != hand
    };
    WRITE(marks = marks ^ hand);
    if
    :: at = marks != 0 /* the second look */
    :: skip
    fi;
    WRITE(held = at; in_run = at)
  :: WRITE(!in_use; in_use = true; in_run = true);
    WRITE(held = true; hand = 3; marks = 4)
  :: !listed && in_use
  fi;
  if
  :: WRITE(in_run; listed = true; in_run = false; at = 0)
  :: else
  fi
}

/* The last process can't die. It comes when the others are gone, and buries them. */
proctype process(byte number; byte seat; byte calls) {
  byte hand, at, victim = NONE;
  bool in_run, in_place;
#ifdef BUG_stack_is_emptied_at_once
  byte left;
#endif

  if
  :: number != NONE
  :: else -> /* Heap::join */
    atomic {
      if
      :: !(locked & 1) -> number = 0
      :: !(locked & 2) && calls != NONE -> number = 1
      :: else -> goto exit
      fi;
      locked = locked | 1 << number; victim = number; goto bury
    }
  fi;

next:
  atomic {
    if
    :: calls == NONE && locked == 1 -> locked = 3; victim = 1; goto bury
    :: calls == 0 -> goto exit
    :: calls != 0 && calls != NONE ->
      calls--;
      if
#ifdef BUG_burier_only_looks_at_the_lock
      :: !(locked >> (1 - number) & 1) -> victim = 1 - number; goto bury
#else
      :: !(locked >> (1 - number) & 1) -> victim = 1 - number; locked = 3; goto bury
#endif
      :: skip
      fi
    fi
  };
  take_seat();
  if
  :: atomic { program != 0; hand = LOWEST(program); program = program ^ hand }; /* free */
    if
    :: seat != NONE && top[seat] < CEILING -> push(hand)
    :: goto give_block
    fi
  :: WRITE(seat != NONE && top[seat] == 2 && place == EMPTY; place = HELD; in_place = true);
    claim(); /* pass_to_pool */
    batch = STACKED(seat);
#ifdef BUG_place_is_full_before_the_stack_is_popped
    WRITE(place = FULL; in_place = false);
    WRITE(top[seat] = 0);
    unclaim()
#else
    WRITE(top[seat] = 0; hand = batch);
    unclaim();
    WRITE(place = FULL; in_place = false; hand = 0)
#endif
  :: seat != NONE && top[seat] != 0 -> /* allocate */
    claim();
    WRITE(hand = SLOT(seat, top[seat]); top[seat]--);
    unclaim();
    atomic { hand_to_program(hand); hand = 0 }
  :: seat != NONE && top[seat] == 0 -> /* refill */
    if
#ifdef BUG_waits_for_a_place_that_is_held
    :: place == HELD -> place != HELD
#endif
    :: WRITE(place == FULL; place = HELD; in_place = true; hand = batch; batch = 0)
    :: place != FULL -> take()
    fi;
    if
    :: COUNT(hand) == 2 -> push(LOWEST(hand))
    :: else
    fi;
    if
    :: WRITE(in_place; place = EMPTY; in_place = false)
    :: else
    fi;
    atomic {
      if
      :: hand != 0 -> hand_to_program(hand); hand = 0
      :: else
      fi
    }
  :: seat == NONE
  fi;
  goto next;

bury:
  do
  :: atomic { at < SEATS && member[at] != victim + 1; at++ }
  :: at < SEATS && member[at] == victim + 1 ->
#ifdef BUG_seat_is_vacated_first
    WRITE(member[at] = 0);
#endif
empty_stack:
    if
#if defined(BUG_block_is_given_before_it_leaves_the_stack)
    :: atomic { top[at] != 0; hand = SLOT(at, top[at]); goto give_block }
#elif defined(BUG_stack_is_emptied_at_once)
    :: WRITE(top[at] + left != 0; left = left + top[at] - 1; top[at] = 0; hand = SLOT(at, left + 1));
      goto give_block
#else
    :: top[at] != 0 -> WRITE(assert(top[at] != 0); hand = SLOT(at, top[at]); top[at]--); goto give_block
#endif
    :: else
    fi;
#ifndef BUG_claim_outlives_its_holder
    WRITE(claimed[at] = false);
#endif
    WRITE(member[at] = 0; at++)
  :: at == SEATS -> break
  od;
  atomic {
    if
    :: calls == NONE && victim == 1 -> goto exit
    :: else ->
      locked = (victim != number -> locked & ~(1 << victim) : locked);
      victim = NONE; at = 0; goto next
    fi
  };

give_block:
  give();
  if
  :: victim == NONE -> goto next
  :: else ->
#ifdef BUG_block_is_given_before_it_leaves_the_stack
    top[at]--;
#endif
    goto empty_stack
  fi;

die:
  atomic {
    may_lose = may_lose + (hand == 0 -> 0 : (victim != NONE -> 1 : 2));
    may_lose_run = may_lose_run || in_run;
    may_lose_place = may_lose_place || in_place;
exit: /* Like a death, it leaves the seat and the stack as they are. */
    locked = locked & ~(number != NONE -> 1 << number : 0) & ~(victim != NONE -> 1 << victim : 0);
    number = 0; seat = 0; calls = 0; hand = 0; at = 0; victim = 0; in_run = false; in_place = false;
    gone++
  }
}

#define POOLED (place == FULL -> batch : 0)
#define FREE (in_use -> marks : ALL)

/* One of two members has a seat. Two blocks start on its stack, or in the pool. */
init {
  atomic {
    locked = 3; member[0] = 1; in_use = true;
    if
    :: place = EMPTY; SLOT(0, 1) = 1; SLOT(0, 2) = 2; top[0] = 2
    :: place = FULL; batch = 3
    fi;
    if
    :: program = 4
    :: marks = 4; held = true; listed = true
    fi;
    run process(0, 0, CALLS); run process(1, NONE, CALLS);
#if PROCESSES == 3
    run process(NONE, NONE, CALLS)
#endif
  }
  atomic { timeout; assert(gone == PROCESSES); run process(NONE, NONE, NONE) }
  atomic {
    timeout;
    assert(gone == PROCESSES + 1);
    assert(member[0] + member[1] + top[0] + top[1] + claimed[0] + claimed[1] == 0);
    assert(program + POOLED + FREE == (program | POOLED | FREE));
    assert(place != HELD || may_lose_place);
    assert(may_lose_run || COUNT(ALL ^ (program | POOLED | FREE)) <= may_lose);
    assert(may_lose_run || !in_use || held == listed)
  }
}
