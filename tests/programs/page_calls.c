// page_calls CASE: mprotect and madvise on the pages of the program's own blocks.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "forking.h"

enum { kPage = 4096 };

static char* painted(size_t alignment, size_t size) {
  char* const block = aligned_alloc(alignment, size);
  EXPECT(block != NULL);
  return memset(block, 'a', size);
}

// Exactly the pages that the range touches, wherever they lie in a huge page.
static void zeros(void) {
  const size_t ranges[][2] = {{2 * MIB, 2 * MIB},
                              {2 * MIB, 2 * MIB + kPage},
                              {2 * MIB, kPage},
                              {kPage, 4 * MIB + 1},
                              {3 * kPage, 1}};
  const int advice[] = {MADV_DONTNEED, MADV_DONTNEED_LOCKED};
  for (size_t each = 0; each < 2 * sizeof ranges / sizeof *ranges; ++each) {
    const size_t from = ranges[each / 2][0], bytes = ranges[each / 2][1];
    const size_t to = (from + bytes + kPage - 1) / kPage * kPage;
    char* const block = painted(2 * MIB, 6 * MIB);
    EXPECT(madvise(block + from, bytes, advice[each % 2]) == 0);
    EXPECT(madvise(block + 1, kPage, MADV_DONTNEED) == -1 && errno == EINVAL);
    EXPECT(madvise(block, 0, MADV_DONTNEED) == 0);
    EXPECT(is_all(block, from, 'a') && is_all(block + from, to - from, 0));
    EXPECT(is_all(block + to, 6 * MIB - to, 'a'));
    EXPECT(syscall(SYS_madvise, block, 2 * MIB, advice[each % 2]) == 0 &&
           is_all(block, 2 * MIB, 0));
    free(block);
  }
}

// The exit code of a child that looks at the block and then overwrites it: 0 if it finds `mark`.
static int child_finds(char* block, size_t size, char mark) {
  const pid_t child = fork();
  if (child != 0) return outcome_of(child);
  const bool found = is_all(block, size, mark);
  memset(block, 'c', size);
  _exit(!found);
}

// Whole huge pages, where the kernel would accept these calls. Each has its effect, or fails.
static void never_the_wrong_effect(void) {
  const size_t size = 2 * MIB;
  char* const block = painted(size, size);
  EXPECT(madvise(block, size, MADV_REMOVE) == -1 && is_all(block, size, 'a'));
  EXPECT(madvise(block, size, MADV_DOFORK) == 0 && child_finds(block, size, 'a') == 0);
  if (madvise(block, size, MADV_WIPEONFORK) == 0) EXPECT(child_finds(block, size, 0) == 0);
  EXPECT(madvise(block, size, MADV_KEEPONFORK) == 0 && is_all(block, size, 'a'));

  EXPECT(mprotect(block, size, PROT_READ) == 0);
  EXPECT(is_all(block, size, madvise(block, size, MADV_DONTNEED) == 0 ? 0 : 'a'));
  EXPECT(mprotect(block, size, PROT_READ | PROT_WRITE) == 0);
  EXPECT(madvise(block, size, MADV_FREE) == 0);
}

static void* from_posix_memalign(size_t size) {
  void* block = NULL;
  return posix_memalign(&block, kPage, size) == 0 ? block : NULL;
}
static void* from_aligned_alloc(size_t size) { return aligned_alloc(kPage, size); }
static void* from_memalign(size_t size) { return memalign(16 * kPage, size); }

static void use_single_pages(char* block, size_t size) {
  memset(block, 'a', size);
  EXPECT(mprotect(block, kPage, PROT_NONE) == 0 && child_finds(block, kPage, 'a') == -SIGSEGV);
  EXPECT(mprotect(block, kPage, PROT_READ | PROT_WRITE) == 0);
  EXPECT(madvise(block, kPage, MADV_DONTDUMP) == 0 && madvise(block, kPage, MADV_DODUMP) == 0);
  EXPECT(madvise(block, kPage, MADV_WIPEONFORK) == 0 && child_finds(block, kPage, 0) == 0);
  EXPECT(madvise(block, kPage, MADV_KEEPONFORK) == 0);
  EXPECT(madvise(block, kPage, MADV_DONTFORK) == 0 && child_finds(block, kPage, 'a') == -SIGSEGV);
  EXPECT(madvise(block, kPage, MADV_DOFORK) == 0);
  EXPECT(malloc_usable_size(block) >= size);
  char* const grown = realloc(block, 3 * size);
  EXPECT(grown != NULL && is_all(grown, size, 'a'));
  free(grown);
}

static void single_pages(void) {
  void* (*const sources[])(size_t) = {from_posix_memalign, from_aligned_alloc, from_memalign,
                                      valloc, pvalloc};
  const size_t sizes[] = {kPage, 2 * kPage, 260 * KIB};
  for (size_t source = 0; source < sizeof sources / sizeof *sources; ++source) {
    for (size_t each = 0; each < sizeof sizes / sizeof *sizes; ++each) {
      free(malloc(sizes[each]));  // so that a front has a block that would fit
      use_single_pages(sources[source](sizes[each]), sizes[each]);
    }
  }
}

// As libibverbs does after ibv_fork_init() for each buffer that it registers, and others for keys.
static void kept_from_children(void) {
  for (size_t size = kPage; size <= 2 * MIB; size *= 512) {
    char* const block = painted(size, 3 * size);
    char* const secret = block + size;
    EXPECT(madvise(secret, size - 1, MADV_DONTFORK) == 0);
    EXPECT(child_finds(secret, 1, 'a') != 0 && child_finds(secret + size - 1, 1, 'a') != 0);
    EXPECT(child_finds(block, size, 'a') == 0 && child_finds(secret + size, size, 'a') == 0);
    EXPECT(is_all(block, 3 * size, 'a') && madvise(secret, size, MADV_DOFORK) == 0);
    EXPECT(child_finds(block, 3 * size, 'a') == 0);
  }
}

// In either process, the next owner of those pages must not find them marked.
static void freed_while_kept(void) {
  char* block = painted(kPage, MIB);
  const uintptr_t place = (uintptr_t)block;
  EXPECT(madvise(block, MIB, MADV_DONTFORK) == 0);
  const pid_t child = fork();
  free(block);
  block = painted(kPage, MIB);
  EXPECT((uintptr_t)block == place && child_finds(block, MIB, 'a') == 0);
  if (child == 0) _exit(0);
  EXPECT(outcome_of(child) == 0);

  EXPECT(madvise(block, MIB, MADV_DONTFORK) == 0 && (block = realloc(block, MIB / 2)) != NULL);
  EXPECT(child_finds(block, 1, 'a') != 0);
  free(block);
  EXPECT(child_finds(painted(kPage, MIB), MIB, 'a') == 0);

  block = malloc(MIB);  // which need not start a page
  const size_t lead = (uintptr_t)block % kPage;
  EXPECT(madvise(block - lead, lead + MIB, MADV_DONTFORK) == 0);
  free(block);
  EXPECT(child_finds(memset(malloc(MIB), 'a', MIB), MIB, 'a') == 0);

  void (*const free_batch)(void* const*, size_t) = dlsym(RTLD_DEFAULT, "hugeslab_free_batch");
  void* const batch[] = {painted(kPage, MIB)};
  EXPECT(free_batch != NULL && madvise(batch[0], MIB, MADV_DONTFORK) == 0);
  free_batch(batch, 1);
  EXPECT(painted(kPage, MIB) == batch[0] && child_finds(batch[0], MIB, 'a') == 0);
}

static void freed_while_protected(void) {
  char* const block = painted(2 * MIB, 4 * MIB);
  const uintptr_t place = (uintptr_t)block;
  EXPECT(mprotect(block, 4 * MIB, PROT_READ) == 0);
  free(block);
  EXPECT((uintptr_t)painted(2 * MIB, 4 * MIB) == place &&
         child_finds((char*)place, 4 * MIB, 'a') == 0);
}

static void failing_mprotect(void) {
  for (int again = 0; again < 2; ++again) {
    EXPECT(mprotect(painted(kPage, kPage), kPage, PROT_NONE) == -1 && errno == EINVAL);
  }
}

static void failing_madvise(void) {
  for (int again = 0; again < 2; ++again) {
    EXPECT(madvise(painted(kPage, kPage), kPage, MADV_DONTDUMP) == -1 && errno == EINVAL);
  }
}

int main(int argc, char** argv) {
  EXPECT(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  if (getenv("THREADED")) start_thread(idle, 0);
  const struct Case cases[] = {CASE(zeros),
                               CASE(never_the_wrong_effect),
                               CASE(single_pages),
                               CASE(failing_mprotect),
                               CASE(failing_madvise),
                               CASE(kept_from_children),
                               CASE(freed_while_kept),
                               CASE(freed_while_protected),
                               {0}};
  return run_case(cases, argc, argv);
}
