// Holds the shared arena "ticks", and obeys a test: one line in, one line out. Numbers are decimal.
#include <errno.h>
#include <hugeslab/hugeslab.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "expect.h"

static hugeslab_arena* arena;

static void* pointer(size_t number) { return (void*)number; }

static size_t allocate(size_t size, int byte) {
  void* const block = hugeslab_alloc(arena, size);
  return block == NULL ? 0 : (size_t)memset(block, byte, size);
}

static size_t holds(const unsigned char* block, size_t size, size_t byte) {
  return block[0] == byte && memcmp(block, block + 1, size - 1) == 0;
}

// The bytes that can be had in blocks of one size. It frees them again.
static size_t capacity(size_t size) {
  size_t bytes = 0;
  void** last = NULL;
  for (void** block; (block = hugeslab_alloc(arena, size)) != NULL; last = block, bytes += size) {
    *block = last;
  }
  EXPECT(errno == ENOMEM);
  while (last != NULL) {
    void** const before = *last;
    free(last);
    last = before;
  }
  return bytes;
}

// Leaves blocks of many sizes in this process's fronts.
static size_t churn(void) {
  void* blocks[64];
  for (size_t size = 16; size <= 32 * KIB; size += size / 8 + 16) {
    const size_t count = hugeslab_alloc_batch(arena, size, blocks, 8);
    EXPECT(count == 8);
    for (size_t i = 0; i < count; ++i) free(blocks[i]);
  }
  hugeslab_stats stats;
  EXPECT(hugeslab_arena_stats(arena, &stats, sizeof stats) == 0);
  return stats.cached_bytes;
}

static size_t faults_in_churn(void) {
  touch_stack();
  const long before = faults_so_far();
  churn();
  return faults_so_far() - before;
}

static int serve(void* greets);

// The child takes the conversation over, until it is told to exit.
static size_t hand_to_child(size_t way) {
  static char stack[256 * KIB];
  pid_t child = 0;
  if (way == 2) {
    child = clone(serve, stack + sizeof stack, SIGCHLD, stack);
  } else if ((child = way == 0   ? fork()
                      : way == 1 ? _Fork()
                                 : (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) == 0) {
    _exit(serve(stack));
  }
  int status = 0;
  EXPECT(waitpid(child, &status, 0) == child);
  return status;
}

// Children that only sit there, until this process ends.
static size_t add_idlers(size_t count) {
  int ready[2];
  int alive[2];
  EXPECT(pipe(ready) == 0 && pipe(alive) == 0);
  for (char byte = 0; count > 0; --count) {
    if (fork() == 0) {
      close(alive[1]);
      _exit(write(ready[1], &byte, 1) != 1 || read(alive[0], &byte, 1) != 0);
    }
    EXPECT(read(ready[0], &byte, 1) == 1);
  }
  return 0;
}

enum { kBatch = 2, kClones = 20 };
static void** batch;
static pid_t forked;
static bool child_returns;

static void fork_in_handler(int number) {
  signal(number, SIG_DFL);
  EXPECT(mprotect(batch, 1, PROT_READ | PROT_WRITE) == 0);
  forked = fork();
  if (forked == 0 && !child_returns) _exit(*(char*)hugeslab_arena_root(arena));
}

// The signal comes when the call stores its first block. Gives the child's status.
static size_t fork_amid_call(bool returns) {
  child_returns = returns;
  batch = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = fork_in_handler}, NULL) == 0);
  EXPECT(hugeslab_alloc_batch(arena, MIB, batch, kBatch) == kBatch);
  hugeslab_free_batch(batch, kBatch);
  if (forked == 0) _exit(0);
  int status = 0;
  EXPECT(waitpid(forked, &status, 0) == forked);
  return WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
}

static volatile sig_atomic_t forks, failures;

static void fork_a_writer(int number) {
  const pid_t child = fork();
  if (child == 0) _exit((*(volatile char*)hugeslab_arena_root(arena) = (char)number) == 0);
  int status = 0;
  failures += waitpid(child, &status, 0) != child || status != 0;
  if (++forks < 100) ualarm(200, 0);
}

// Gives the number of children that could not write to the shared arena.
static size_t fork_amid_private_calls(void) {
  hugeslab_arena* const own = hugeslab_arena_open("own", NULL, 0);
  EXPECT(own && sigaction(SIGALRM, &(struct sigaction){.sa_handler = fork_a_writer}, NULL) == 0);
  for (ualarm(200, 0); forks < 100;) free(hugeslab_alloc(own, 64));
  return failures;
}

static int use_and_exit(void* unused) { return allocate(100, 1) == (size_t)unused; }

int __clone(int (*function)(void*), void* stack, int flags, void* argument, ...);

static size_t clone_behind_libc(void) {
  static char stack[256 * KIB];
  int status = 0;
  EXPECT(waitpid(__clone(use_and_exit, stack + sizeof stack, SIGCHLD, NULL), &status, 0) > 0);
  return WIFSIGNALED(status);
}

static int joined[2], staying[2];

static int open_and_stay(void* unused) {
  char byte = 0;
  alarm(60);
  close(staying[1]);
  const bool opened = hugeslab_arena_open("ticks", NULL, 0) != NULL;
  return write(joined[1], &opened, 1) != 1 || read(staying[0], &byte, 1) != 0 || unused;
}

static void* open_or_clone(void* index) {
  static char stack[256 * KIB];
  if (index != NULL) {
    usleep(500);
    return arena = hugeslab_arena_open("ticks", NULL, 0);
  }
  for (int count = 0; count < kClones; ++count, usleep(100))
    EXPECT(clone(open_and_stay, stack + sizeof stack, SIGCHLD, NULL) > 0);
  return NULL;
}

// Gives the number of children, once each has the arena, whether from its parent or by itself.
static size_t open_amid_clones(void) {
  EXPECT(pipe(joined) == 0 && pipe(staying) == 0);
  alarm(30);
  on_threads(2, open_or_clone);
  for (int count = 0; count < kClones; ++count) {
    bool opened = false;
    EXPECT(read(joined[0], &opened, 1) == 1 && opened);
  }
  return kClones;
}

static size_t obey(const char* verb, size_t a, size_t b, size_t c) {
#define IS(word) (strcmp(verb, word) == 0)
  if (IS("root")) return (size_t)hugeslab_arena_root(arena);
  if (IS("malloc_root")) return hugeslab_arena_root(hugeslab_malloc_arena()) == NULL ? errno : 0;
  if (IS("malloc_is_shared")) return hugeslab_malloc_arena() == arena;
  if (IS("alloc")) return allocate(a, (int)b);
  if (IS("realloc")) return (size_t)realloc(pointer(a), b);
  if (IS("free")) return free(pointer(a)), 0;
  if (IS("write")) return (size_t)memset(pointer(a), (int)c, b);
  if (IS("holds")) return holds(pointer(a), b, c);
  if (IS("range_of")) return hugeslab_range_of(arena, pointer(a));
  if (IS("capacity")) return capacity(a);
  if (IS("churn")) return churn();
  if (IS("faults")) return faults_in_churn();
  if (IS("child")) return hand_to_child(a);
  if (IS("fork_amid_call")) return fork_amid_call(a);
  if (IS("fork_amid_private_calls")) return fork_amid_private_calls();
  if (IS("clone_behind_libc")) return clone_behind_libc();
  if (IS("open_amid_clones")) return open_amid_clones();
  if (IS("idlers")) return add_idlers(a);
  if (IS("close")) return close_range(3, ~0U, 0);
  if (IS("occupy")) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    return (size_t)mmap(pointer(a), 4 * KIB, PROT_READ | PROT_WRITE, flags, -1, 0);
  }
  EXPECT(IS("vacate"));
  return munmap(pointer(a), 4 * KIB);
}

static int serve(void* greets) {
  if (greets != NULL) printf("%d\n", getpid());
  char line[256];
  while (fgets(line, sizeof line, stdin) != NULL && strcmp(line, "exit\n") != 0) {
    char verb[32];
    size_t numbers[3] = {0};
    EXPECT(sscanf(line, "%31s %zu %zu %zu", verb, numbers, numbers + 1, numbers + 2) >= 1);
    if (strcmp(verb, "open") == 0) {
      char why[HUGESLAB_WHY_SIZE] = "";
      arena = hugeslab_arena_open("ticks", why, sizeof why);
      printf("%d %s\n", arena != NULL ? 0 : errno, why);
    } else {
      printf("%zu\n", obey(verb, numbers[0], numbers[1], numbers[2]));
    }
  }
  return 0;
}

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  return serve(NULL);
}
