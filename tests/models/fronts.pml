/* src/heap/fronts.*, os/arch and Heap::drain: threads of one CPU install its front, and pop and push
 * blocks, while threads of other CPUs drain it, all at once. A drainer here closes even a front that
 * it has seen empty.
 *
 * Shown: no block is in two places or in none, and the front ends open. No step waits.
 *
 * The kernel's part: a section is aborted when another thread runs on its CPU, and by the fence.
 */
#if defined(SHAPE_rseq)
#define RSEQ true
#elif defined(SHAPE_portable)
#define RSEQ false
#endif

#define USERS 2
#define DRAINERS 2
#define CEILING 3
#define OPEN 255

byte slot[CEILING + 1]; /* a block is one bit; slot 0 is the null under the stack */
byte top;
bool installed; /* by_cpu_ */
byte distance;  /* OPEN, or how many keep it closed */
bool claimed;
byte section;   /* the thread whose section is unbroken so far, or 0 */
byte outside;   /* for the checks: the blocks that a thread or a run has */
byte finished;

/* One instruction of a section. In the portable front, one made under the claim. */
#define STEP(action) \
  if \
  :: atomic { !RSEQ || section == _pid; action } \
  :: RSEQ && section != _pid -> goto missed \
  fi

inline begin() {
  if
  :: atomic { RSEQ; section = _pid; found = distance == OPEN }
#ifdef BUG_claim_is_a_load_and_a_store
  :: atomic { !RSEQ; found = !claimed }; claimed = claimed || found
#else
  :: atomic { !RSEQ; found = !claimed; claimed = true }
#endif
  fi;
  if
  :: found
  :: else -> goto missed
  fi
}

inline end() {
  claimed = claimed && (RSEQ || !found);
  section = (section == _pid -> 0 : section);
  seen = 0; block = 0; found = false
}

inline leave_stack() {
  top = seen - 1;
  assert(block != 0 && (outside & block) == 0);
  outside = outside | block
}

inline commit_pop() { leave_stack(); mine = mine | block }
inline commit_push() { top = seen + 1; outside = outside ^ block; mine = mine ^ block }

/* Fronts::move is given a top that was read before, and compares. */
inline begin_move() {
  seen = top;
  begin();
#ifndef BUG_move_trusts_an_old_top
  STEP(seen = (top == seen -> seen : CEILING + 1))
#endif
}

inline install() {
  if
  :: atomic { !installed; installed = true };
#ifdef BUG_install_opens_by_a_store
    distance = OPEN
#else
    distance = (RSEQ && distance == 0 -> OPEN : distance)
#endif
  :: installed
  fi
}

proctype user(byte mine; byte calls) {
  byte seen, block;
  bool found;

  install();
  do
  :: calls == 0 -> break
  :: else ->
    if
    :: RSEQ -> begin(); STEP(seen = top) /* the fast paths */
    :: begin_move()
    fi;
    if
    :: seen != 0 && seen <= CEILING ->
      STEP(block = slot[seen]);
      STEP(commit_pop())
    :: seen < CEILING && mine != 0 ->
      STEP(block = mine & -mine; slot[seen + 1] = block);
      STEP(commit_push())
    :: else
    fi;
missed:
    atomic { end(); calls-- }
  od;
  atomic { mine = 0; finished++ }
}

/* Both are loops of compare-and-swap on one word, so each acts at one instant. */
inline close() { distance = (distance == OPEN -> 1 : distance + 1) }

inline reopen() {
#ifdef BUG_first_to_finish_reopens
  distance = OPEN
#else
  atomic { assert(distance != OPEN && distance != 0); distance = (distance == 1 -> OPEN : distance - 1) }
#endif
}

inline end_sections() {
#if defined(BUG_only_the_first_closer_fences)
  section = (distance == 1 -> 0 : section)
#elif !defined(BUG_fence_before_the_close)
  section = 0
#else
  skip
#endif
}

inline steal() {
  do
  :: seen = top;
    if
    :: seen == 0 -> break
    :: else -> block = slot[seen]
    fi;
    if
#ifdef BUG_steal_by_a_store
    :: atomic { leave_stack(); seen = 0; block = 0 }; break
#else
    :: atomic { top == seen; leave_stack(); seen = 0; block = 0 }; break
#endif
    :: atomic { top != seen; seen = 0; block = 0 }
    fi
  od
}

proctype drainer() {
  byte left, seen, block;
  bool found;

  if
  :: !installed -> goto done
  :: installed && !RSEQ
  :: installed && RSEQ ->
#ifdef BUG_fence_before_the_close
    section = 0;
#endif
    close();
    if
    :: end_sections()
    :: goto stolen /* the kernel refuses */
    fi
  fi;

  left = top;
  do
  :: atomic { left != 0 && RSEQ; left-- }; steal()
  :: atomic { left != 0 && !RSEQ; left-- };
    begin_move();
    if
    :: seen != 0 && seen <= CEILING -> block = slot[seen]; atomic { leave_stack() }
    :: else
    fi;
missed:
    atomic { left = (block != 0 -> left : 0); end() }
  :: left == 0 -> break
  od;
stolen:
  if
  :: RSEQ -> reopen()
  :: else
  fi;
done:
  finished++
}

#define STACKED(position) (position <= top -> slot[position] : 0)

init {
  atomic {
    if
    :: installed = true; distance = OPEN; slot[1] = 1; top = 1; outside = 2 | 4
    :: outside = 7
    fi;
    run user(2, 2); run user(4, 1); run drainer(); run drainer()
  }
  atomic {
    finished == USERS + DRAINERS;
    assert((!RSEQ || distance == OPEN) && !claimed);
    assert((STACKED(1) + STACKED(2) + STACKED(3)) == (7 ^ outside))
  }
}
