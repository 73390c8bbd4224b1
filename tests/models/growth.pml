/* src/heap/growth.cpp and Heap::grow: threads map SuperSlabs, take and release their tiles, and trim.
 * There are two SuperSlabs here, which share their metadata, and each has two slabs of one tile.
 * Each map is one word, so a claim is one step; free_map.pml has the rest. The kernel may refuse.
 *
 * Shown: a tile that is free or handed out is mapped, has its metadata, and is not being discarded;
 * no step waits; and at rest nothing is lost, and trim can reach all that is mapped.
 */
#define THREADS 3
#define CALLS (_pid == 1 -> 3 : (_pid == 2 -> 2 : 1))

#define TILES(slabs) (((slabs) & 1) * 3 + ((slabs) >> 1) * 12)
#define END_OF(slabs) ((slabs) >> 1 -> 2 : 1)

byte vacant = 3;   /* a bit for each SuperSlab */
byte free, dirty;  /* a bit for each tile */
byte bottom_end;
bool has_metadata, has_lines;

/* The kernel's side, and the checks. */
byte present;      /* the SuperSlabs that are mapped */
bool metadata_present;
byte owned;        /* the tiles that blocks have */
byte discarding;
byte finished;

#define IS_USABLE(tiles) (metadata_present && ((tiles) & (~TILES(present) | discarding | owned)) == 0)

inline own(set) { assert(IS_USABLE(set)); owned = owned | set }

inline add(set) {
  dirty = dirty & ~(set);
  atomic { assert(IS_USABLE(set) && (free & (set)) == 0); free = free | set }
}

inline discard() {
  atomic { assert(IS_USABLE(tiles)); discarding = discarding | tiles };
  discarding = discarding ^ tiles
}

inline announce_metadata() {
#ifdef BUG_each_mapper_adds_the_lines
  has_metadata = true;
#else
  atomic { seen = has_metadata; has_metadata = true };
#endif
  atomic { assert(seen || !has_lines); has_lines = has_lines || !seen; seen = 0 }
}

inline map_metadata() {
  if
  :: has_metadata
  :: else ->
#ifdef BUG_metadata_announced_before_it_is_mapped
    announce_metadata();
    metadata_present = true
#else
    if
    :: metadata_present = true
    :: present = present ^ slabs; goto vacate
    fi;
    announce_metadata()
#endif
  fi
}

proctype thread() {
  byte calls, slabs, tiles, seen;

next:
  atomic {
    slabs = 0; tiles = 0; seen = 0;
    if
    :: calls == CALLS -> finished++; goto done
    :: else -> calls++
    fi;
    if
    :: select (slabs : 1 .. 3);
      if
      :: (vacant & slabs) == slabs -> vacant = vacant ^ slabs; goto map
      :: END_OF(slabs) <= bottom_end && (free & TILES(slabs)) == TILES(slabs) -> goto trim
      :: else -> goto next
      fi
    :: if :: tiles = 1 :: tiles = 2 :: tiles = 4 fi;
      if
      :: free & tiles -> free = free ^ tiles; own(tiles); goto next
      :: owned & tiles -> owned = owned ^ tiles; dirty = dirty | tiles; goto release
      :: free & dirty & tiles -> goto purge
      :: else -> goto next
      fi
    fi
  };

release:
  atomic { free = free | tiles; goto next };

map:
  if
  :: atomic { assert((present & slabs) == 0); present = present | slabs }
  :: goto vacate
  fi;
  map_metadata();
#ifdef BUG_bound_raised_by_a_store
  if
  :: bottom_end < END_OF(slabs) -> bottom_end = END_OF(slabs)
  :: else
  fi;
#else
  bottom_end = (bottom_end < END_OF(slabs) -> END_OF(slabs) : bottom_end);
#endif
  if
  :: tiles = TILES(slabs); goto give
  :: atomic { /* add_and_keep, perhaps with a tile from below */
      tiles = TILES(slabs);
      seen = tiles & -tiles;
      if
      :: free & seen >> 1 -> free = free ^ seen >> 1; own(seen >> 1)
      :: skip
      fi;
      own(seen); tiles = tiles ^ seen; seen = 0
    };
    goto give
  :: goto unmap /* the others have added enough */
  fi;

trim:
  atomic {
    if
#ifdef BUG_trim_trusts_its_look
    :: free = free & ~TILES(slabs)
#else
    :: (free & TILES(slabs)) == TILES(slabs) -> free = free ^ TILES(slabs)
    :: else -> goto next
#endif
    fi
  };
unmap:
#ifdef BUG_vacant_before_it_is_unmapped
  vacant = vacant | slabs;
  atomic { present = present & ~slabs; goto next };
#endif
  if
  :: atomic { assert(IS_USABLE(TILES(slabs)) && (free & TILES(slabs)) == 0); present = present ^ slabs }
  :: tiles = TILES(slabs); goto discard_tiles
  fi;
vacate:
  atomic { vacant = vacant | slabs; goto next };

purge:
#ifdef BUG_discards_tiles_that_are_still_free
  discard();
  goto next;
#endif
  atomic {
    if
    :: free & tiles -> free = free ^ tiles
    :: else -> goto next
    fi
  };
discard_tiles:
  discard();
give:
  add(tiles);
  goto next;
done:
  skip
}

init {
  atomic { run thread(); run thread(); run thread() }
  atomic {
    timeout;
    assert(finished == THREADS);
    assert(vacant == (3 ^ present) && free + owned == TILES(present));
    assert(present == 0 || (END_OF(present) <= bottom_end && has_lines))
  }
}
