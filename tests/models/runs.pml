/* src/heap/runs.hpp, zone_take.cpp and zone_give.cpp: threads take and give the blocks of the run
 * at one tile, which retires and opens again for either of two classes. A word has two bits
 * here. Class 1 has three blocks, so two words, and class 2 has two. A hint is one bit;
 * hint_sets.pml has the tree.
 *
 * Shown: no block has two owners or the wrong class; nobody holds a block of a run that retires;
 * and at rest no block is lost, an unused run has retired, and a hint or a cursor leads to every
 * free block.
 */
#if defined(SHAPE_one_thread_falls_behind)
#define THREADS 2
#define CALLS (_pid == 1 -> 1 : 4)
#elif defined(SHAPE_two_threads)
#define THREADS 2
#define CALLS 2
#elif defined(SHAPE_three_threads)
#define THREADS 3
#define CALLS 1
#endif

#define BLOCKS_OF(class) (4 - (class))
#define FULL(blocks, index) ((blocks) - 2 * (index) >= 2 -> 3 : 1)
#define FREE (word[0] | word[1] << 2)

byte word[2];
byte record_tag, record_blocks;
byte tile_tag;
bool claimed;    /* the tile, in the free map */
bool hinted[3];  /* by class */
bool current[3]; /* by class: one core's cursor */
byte owned;      /* for the checks: the blocks that are out */
byte finished;

inline has_free() {
  more = word[0] != 0;
  if
  :: atomic { !more && record_blocks > 2; more = word[1] != 0 }
  :: else
  fi
}

inline advertise(class) {
  has_free();
  if
  :: atomic { more && record_tag == class; more = false }; hinted[class] = true
  :: atomic { else; more = false }
  fi
}

inline keep_remainder() {
  if
  :: atomic { more = current[tag]; current[tag] = true }
  :: more = true /* it has no cursors */
  fi;
  if
  :: more -> advertise(tag)
  :: else
  fi
}

inline own(blocks) {
  assert(tile_tag == tag && (owned & (blocks)) == 0 && (blocks) >> BLOCKS_OF(tag) == 0);
  owned = owned | blocks;
  mine = mine | blocks
}

inline add(index, added) {
  assert((word[index] & (added)) == 0);
  word[index] = word[index] + (added)
}

inline retire() {
  atomic { assert(owned == 0 && FREE == 0 && tile_tag == actual); tile_tag = 0 };
#ifndef BUG_hint_erased_after_the_release
  hinted[actual] = false;
#endif
  record_tag = 0;
  claimed = false;
#ifdef BUG_hint_erased_after_the_release
  hinted[actual] = false
#endif
}

inline is_unused() {
  unused = blocks <= 2 || word[1] == FULL(blocks, 1);
  unused = unused && word[0] == FULL(blocks, 0)
}

inline seize() {
  do
  :: atomic { word[won] == FULL(blocks, won); word[won] = 0; won++ };
    if
    :: won * 2 < blocks && record_blocks == blocks
    :: else -> break
    fi
  :: word[won] != FULL(blocks, won) -> break
  od
}

inline hand_back() {
  atomic { add(0, FULL(blocks, 0)) };
  atomic {
    if
    :: won == 2 -> add(1, FULL(blocks, 1))
    :: else
    fi;
    blocks = bits; bits = 0; won = 0;
#ifndef BUG_words_handed_back_are_not_advertised
    left_zero = true
#endif
  }
}

inline settle() {
  do
  :: is_unused();
    if
    :: atomic { unused; unused = false }; seize()
    :: else
    fi;
    if
    :: won == 0 -> break
    :: atomic { won != 0; actual = record_tag; bits = record_blocks }
    fi;
    if
#ifdef BUG_seize_trusts_the_old_length
    :: won * 2 >= blocks ->
#else
    :: bits == blocks && won * 2 >= blocks ->
#endif
      atomic { left_zero = false; won = 0; bits = 0; blocks = 0 };
      retire();
      break
    :: else -> hand_back();
#ifdef BUG_no_second_look_after_handing_back
      break
#endif
    fi
  od;
  if
  :: atomic { left_zero; left_zero = false; blocks = 0 }; advertise(actual)
  :: else
  fi
}

/* Runs::take retries on any change, so it acts at one instant, as here. Once it has a bit, the
 * record stands still. */
inline take_from() {
  do
  :: record_tag == tag && index * 2 < record_blocks ->
    atomic {
      if :: bits = word[index] :: bits = word[index] & -word[index] fi;
      word[index] = word[index] ^ bits;
      if
#ifndef BUG_take_trusts_the_hint
      :: bits != 0 && record_tag != tag -> is_stray = true; break
#endif
      :: bits == 0 -> index++
      :: else -> own(bits << 2 * index); got = true; bits = 0; index++
      fi
    }
  :: got || record_tag != tag || index * 2 >= record_blocks -> break
  od;
  if
  :: is_stray -> goto give
  :: else
  fi
}

inline take_from_new_run() {
  record_blocks = BLOCKS_OF(tag);
#ifndef BUG_record_written_after_the_words
  record_tag = tag;
#endif
  atomic {
    tile_tag = tag;
    if :: bits = 1 :: bits = (1 << BLOCKS_OF(tag)) - 1 fi;
    own(bits)
  };
  if
  :: bits == 1 ->
    word[1] = (tag == 1 -> 1 : 0);
    word[0] = 2
  :: else
  fi;
#ifdef BUG_record_written_after_the_words
  record_tag = tag;
#endif
  if
  :: atomic { bits == 1; bits = 0 }; keep_remainder()
  :: else
  fi
}

proctype thread(byte mine) {
  byte calls, tag, actual, index, bits, blocks, won;
  bool from_cursor, got, more, is_stray, left_zero, unused;

next:
  atomic {
    tag = 0; actual = 0; index = 0; bits = 0; blocks = 0; from_cursor = false; got = false;
    more = false;
    calls++;
    if
    :: calls > CALLS -> finished++; mine = 0; goto done
    :: calls <= CALLS ->
      if :: tag = 1 :: tag = 2 fi;
      from_cursor = current[tag];
      if :: from_cursor -> goto take :: from_cursor = false; goto search fi
    :: calls <= CALLS && mine != 0 ->
      if :: mine & 3 -> index = 0 :: mine & 4 -> index = 1 fi;
      bits = mine >> 2 * index & 3;
      if :: bits == 3 -> bits = 1 :: bits == 3 -> bits = 2 :: true fi;
      mine = mine ^ bits << 2 * index;
      owned = owned ^ bits << 2 * index;
      goto give
    :: calls <= CALLS && (current[1] || current[2]) -> /* displaced, or share_current_runs */
      if :: current[1] -> tag = 1 :: current[2] -> tag = 2 fi;
      current[tag] = false
    fi
  };
#ifndef BUG_displaced_run_is_forgotten
  advertise(tag);
#endif
  goto next;

search:
  if
#ifdef BUG_hint_erased_after_the_take
  :: hinted[tag]
#else
  :: atomic { hinted[tag]; hinted[tag] = false }
#endif
  :: !hinted[tag] ->
    if
    :: atomic { !got && !claimed; claimed = true }; take_from_new_run()
    :: got || claimed
    fi;
    goto next
  fi;
take:
  take_from();
taken:
  if
  :: atomic { got; index = 0 }; has_free()
  :: atomic { else; index = 0 }
  fi;
#ifdef BUG_hint_erased_after_the_take
  hinted[tag] = hinted[tag] && from_cursor;
#endif
  if
  :: more && !from_cursor -> keep_remainder()
  :: atomic { !more && from_cursor && hinted[tag]; hinted[tag] = false };
#ifndef BUG_stale_hint_erased_without_a_second_look
    advertise(tag)
#endif
  :: else
  fi;
  if
  :: atomic { !got; from_cursor = false }; goto search
  :: got -> goto next
  fi;

give:
  atomic {
    actual = record_tag;
    blocks = record_blocks;
    unused = blocks <= 2 && bits == FULL(blocks, 0)
  };
  if
  :: atomic { unused; unused = false; index = 0; bits = 0 }; retire() /* all of it is in hand */
  :: else ->
    atomic {
      left_zero = word[index] == 0;
      add(index, bits);
      more = left_zero || word[index] == FULL(blocks, index);
      bits = 0; index = 0
    };
    if
    :: atomic { more; more = false }; settle()
    :: else
    fi
  fi;
  if
  :: atomic { is_stray; is_stray = false; actual = 0; blocks = 0 }; goto taken
  :: else -> goto next
  fi;
done:
  skip
}

/* The run starts in use, with each of its blocks free or in the hands of one of two threads. */
init {
  byte block, first, second;

  atomic {
    if :: tile_tag = 1 :: tile_tag = 2 fi;
    claimed = true; record_tag = tile_tag; record_blocks = BLOCKS_OF(tile_tag);
    for (block : 0 .. record_blocks - 1) {
      if
      :: first = first | 1 << block
      :: second = second | 1 << block
      :: block != 0 -> word[block / 2] = word[block / 2] | 1 << block % 2
      fi
    }
    owned = first | second;
    if :: hinted[tile_tag] = FREE != 0 :: current[tile_tag] = true fi;
    run thread(first); run thread(second);
#if THREADS == 3
    run thread(0);
#endif
    first = 0; second = 0; block = 0
  }
  atomic {
    finished == THREADS;
    assert(claimed == (tile_tag != 0) && claimed == (owned != 0));
    assert(FREE + owned == (claimed -> (1 << record_blocks) - 1 : 0));
    assert(FREE == 0 || hinted[tile_tag] || current[tile_tag])
  }
}
