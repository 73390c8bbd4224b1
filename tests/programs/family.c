// The edges of the C family. Everything here also holds on glibc, and the test runs it there too.
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <string.h>

#include "expect.h"

#define REFUSED(call, code) (errno = 0, (call) == NULL && errno == (code))

static int is_aligned(const void* block, size_t alignment) {
  return block != NULL && (uintptr_t)block % alignment == 0;
}

static int holds(const char* block, size_t size, char value) {
  return size == 0 || (block[0] == value && memcmp(block, block + 1, size - 1) == 0);
}

// Volatile, so that the compiler doesn't object to them.
static volatile size_t zero = 0;
static volatile size_t impossible[] = {SIZE_MAX,    SIZE_MAX - 15,   SIZE_MAX - 65535,
                                       PTRDIFF_MAX, (size_t)1 << 63, (size_t)1 << 48};

static void zero_sizes(void) {
  void* const blocks[] = {malloc(zero),    malloc(zero),        calloc(zero, 1),
                          calloc(1, zero), realloc(NULL, zero), memalign(MIB, zero),
                          valloc(zero),    pvalloc(zero)};
  for (size_t one = 0; one < sizeof blocks / sizeof *blocks; ++one) {
    EXPECT(blocks[one] != NULL);
    for (size_t other = 0; other < one; ++other) EXPECT(blocks[one] != blocks[other]);
  }
  for (size_t one = 0; one < sizeof blocks / sizeof *blocks; ++one) free(blocks[one]);
  EXPECT(realloc(malloc(10), zero) == NULL);
  EXPECT(malloc_usable_size(NULL) == 0);
  free(NULL);
}

static void impossible_sizes(size_t kept_size) {
  char* volatile const kept = memset(malloc(kept_size), 'k', kept_size);
  for (size_t each = 0; each < sizeof impossible / sizeof *impossible; ++each) {
    const size_t size = impossible[each];
    void* untouched = &each;
    EXPECT(REFUSED(malloc(size), ENOMEM));
    EXPECT(REFUSED(calloc(1, size), ENOMEM));
    EXPECT(REFUSED(calloc(size, size), ENOMEM));
    EXPECT(REFUSED(realloc(kept, size), ENOMEM));
    EXPECT(REFUSED(reallocarray(kept, size, 65536), ENOMEM));
    EXPECT(REFUSED(memalign(64, size), ENOMEM));
    EXPECT(REFUSED(aligned_alloc(4 * MIB, size), ENOMEM));
    EXPECT(REFUSED(valloc(size), ENOMEM));
    EXPECT(REFUSED(pvalloc(size), ENOMEM));
    EXPECT(posix_memalign(&untouched, 64, size) == ENOMEM && untouched == &each);
  }
  EXPECT(holds(kept, kept_size, 'k'));
  free(kept);
}

static void alignments(void) {
  const size_t sizes[] = {1, 24, 100, 4097, 70000, 256 * KIB, 300000, 3 * MIB};
  for (size_t alignment = 8; alignment <= 8 * MIB; alignment *= 2) {
    for (size_t each = 0; each < sizeof sizes / sizeof *sizes; ++each) {
      void* blocks[3] = {memalign(alignment, sizes[each]), aligned_alloc(alignment, sizes[each])};
      EXPECT(posix_memalign(&blocks[2], alignment, sizes[each]) == 0);
      for (size_t one = 0; one < 3; ++one) {
        EXPECT(is_aligned(blocks[one], alignment < 16 ? 16 : alignment));
        EXPECT(malloc_usable_size(blocks[one]) >= sizes[each]);
        free(memset(blocks[one], 1, sizes[each]));
      }
    }
  }
  void* block = NULL;
  EXPECT(posix_memalign(&block, zero, 8) == EINVAL &&
         posix_memalign(&block, zero + 4, 8) == EINVAL);
  EXPECT(posix_memalign(&block, zero + 24, 8) == EINVAL);
  EXPECT(posix_memalign(&block, impossible[4], 8) == ENOMEM);
  EXPECT(posix_memalign(&block, impossible[5], 8) == ENOMEM && block == NULL);
  EXPECT(REFUSED(memalign(impossible[0], 8), EINVAL));
  EXPECT(is_aligned(block = memalign(zero + 48, 8), 64));
  free(block);
  EXPECT(is_aligned(block = memalign(zero, 8), 16));
  free(block);
  EXPECT(is_aligned(block = pvalloc(1), getpagesize()));
  EXPECT(malloc_usable_size(block) >= (size_t)getpagesize());
  free(block);
}

// All of the usable size is the caller's, calloc clears what was dirty, and errno stays.
static void every_size(void) {
  for (size_t size = 1; size < 5 * MIB; size += 1 + size / 32) {
    char* const blocks[2] = {malloc(size), malloc(size)};
    for (int one = 0; one < 2; ++one) {
      EXPECT(is_aligned(blocks[one], 16) && malloc_usable_size(blocks[one]) >= size);
      memset(blocks[one], 'a' + one, malloc_usable_size(blocks[one]));
    }
    errno = EDOM;
    for (int one = 0; one < 2; ++one) {
      EXPECT(holds(blocks[one], malloc_usable_size(blocks[one]), 'a' + one));
      free(blocks[one]);
    }
    EXPECT(errno == EDOM);
    char* const cleared = calloc(size, 1);
    EXPECT(holds(cleared, size, 0));
    free(cleared);
  }
}

static void resizing(void) {
  uint64_t random = 1;
  char* block = NULL;
  size_t size = 0;
  for (int step = 0; step < 2000; ++step) {
    const size_t next = random_size(&random, 22);
    block = realloc(block, next);  // NOLINT(bugprone-suspicious-realloc-usage)
    EXPECT(block != NULL && holds(block, size < next ? size : next, (char)(step - 1)));
    memset(block, step, size = next);
  }
  free(block);
}

// C23's, which this glibc may lack.
static void sized_frees(void) {
  void (*const sized)(void*, size_t) = dlsym(RTLD_DEFAULT, "free_sized");
  void (*const aligned)(void*, size_t, size_t) = dlsym(RTLD_DEFAULT, "free_aligned_sized");
  for (size_t size = 1; sized != NULL && size < 4 * MIB; size *= 3) {
    sized(malloc(size), size);
    sized(NULL, size);
    aligned(aligned_alloc(256, size), 256, size);
  }
}

// Destructors run after the thread's or the program's own work is done, and still allocate.
static pthread_key_t key;
static void renew(void* block) {
  free(block);
  pthread_setspecific(key, malloc(100));
}
static void* set_key(void* unused) {
  pthread_setspecific(key, malloc(100));
  return unused;
}
static __attribute__((destructor)) void last_words(void) {
  char* const words = strdup("done");
  puts(words);
  free(words);
}

// A pending cancellation must not fire inside the family, even where it enters the kernel.
static int survived;
static void* cancelled(void* unused) {
  pthread_cancel(pthread_self());
  void* const block = malloc(100 * MIB);
  free(block);
  survived = 1;
  pthread_testcancel();
  return unused;
}

int main(void) {
  zero_sizes();
  impossible_sizes(100);
  impossible_sizes(MIB);
  alignments();
  every_size();
  resizing();
  sized_frees();
  EXPECT(pthread_key_create(&key, renew) == 0);
  for (int round = 0; round < 20; ++round) on_threads(16, set_key);
  on_threads(1, cancelled);
  EXPECT(survived);
}
