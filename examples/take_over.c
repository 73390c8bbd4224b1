// A cache that outlives its server. Start the new version, then stop the old one in any way: the
// new one has every entry. It answers "set KEY VALUE" and "get KEY" on its standard input.
//
//   cc take_over.c $(pkg-config --cflags --libs hugeslab) -o take_over
//   hugeslabd --config shared.toml &
//   HUGESLAB_CONFIG=shared.toml ./take_over
//
// An entry is in its slot or in one process's hands, and moves by one atomic. So two versions may
// run side by side, and a process that is killed loses at most the entry that it was using.
#include <err.h>
#include <hugeslab/hugeslab.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 65536 };

typedef struct {
  char key[64];
  char value[];
} Entry;

typedef struct {
  _Atomic(Entry*) slots[SLOTS];
} Cache;

// The root starts as zeros. Of those who find it so, one gets its cache in.
static Cache* find_cache(hugeslab_arena* arena) {
  _Atomic(Cache*)* root = hugeslab_arena_root(arena);
  if (root == NULL) err(EXIT_FAILURE, "the arena needs shared = true");
  Cache* found = atomic_load(root);
  if (found != NULL) return found;

  Cache* fresh = hugeslab_alloc(arena, sizeof *fresh);
  if (fresh == NULL) err(EXIT_FAILURE, "no room for a cache");
  memset(fresh, 0, sizeof *fresh);
  if (atomic_compare_exchange_strong(root, &found, fresh)) return fresh;
  free(fresh);
  return found;
}

static _Atomic(Entry*)* slot_of(Cache* cache, const char* key) {
  size_t hash = 0;
  while (*key != '\0') hash = 31 * hash + (unsigned char)*key++;
  return &cache->slots[hash % SLOTS];
}

static void set(hugeslab_arena* arena, Cache* cache, const char* key, const char* value) {
  const size_t length = strlen(value) + 1;
  Entry* entry = hugeslab_alloc(arena, sizeof *entry + length);
  if (entry != NULL) {
    snprintf(entry->key, sizeof entry->key, "%s", key);
    memcpy(entry->value, value, length);
  }
  free(atomic_exchange(slot_of(cache, key), entry));  // whichever process allocated it
  puts(entry != NULL ? "stored" : "full");
}

static void get(Cache* cache, const char* key) {
  _Atomic(Entry*)* slot = slot_of(cache, key);
  Entry* entry = atomic_exchange(slot, NULL);
  puts(entry != NULL && strcmp(entry->key, key) == 0 ? entry->value : "missing");
  Entry* none = NULL;
  if (!atomic_compare_exchange_strong(slot, &none, entry)) free(entry);
}

int main(void) {
  char why[HUGESLAB_WHY_SIZE];
  hugeslab_arena* arena = hugeslab_arena_open("cache", why, sizeof why);
  if (arena == NULL) errx(EXIT_FAILURE, "%s", why);
  Cache* cache = find_cache(arena);

  setvbuf(stdout, NULL, _IOLBF, 0);
  puts("ready");
  char line[1024];
  char key[64];
  char value[sizeof line];
  while (fgets(line, sizeof line, stdin) != NULL) {
    if (sscanf(line, "set %63s %1023[^\n]", key, value) == 2) {
      set(arena, cache, key, value);
    } else if (sscanf(line, "get %63s", key) == 1) {
      get(cache, key);
    } else {
      puts("say: set KEY VALUE, or get KEY");
    }
  }
  return EXIT_SUCCESS;
}
