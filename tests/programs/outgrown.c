// outgrown CASE NUMBER...: loads that lie far beyond the arena. Each prints one figure.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "cases.h"

static size_t numbers[3];

// Allocates nothing.
static long kib_in(const char* path, const char* key) {
  char text[8192] = "";
  const int file = open(path, O_RDONLY);
  EXPECT(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
  return atol(strstr(text, key) + strlen(key));
}

// What the kernel can't take.
static long held_mib(void) {
  const char* const rollup = "/proc/self/smaps_rollup";
  return (kib_in(rollup, "Rss:") - kib_in(rollup, "LazyFree:")) / 1024;
}

static long sleeps_so_far(void) {
  struct rusage usage;
  EXPECT(getrusage(RUSAGE_THREAD, &usage) == 0);
  return usage.ru_nvcsw;
}

// A chain through the blocks' first words. Of each block, so many bytes are written.
static void** chain(void** last, size_t size, size_t written) {
  void** const block = malloc(size);
  EXPECT(block != NULL);
  for (size_t at = 0; at < written; at += 4 * KIB) ((char*)block)[at] = 1;
  *block = last;
  return block;
}

static void free_chain(void** block) {
  for (void** next = NULL; block != NULL; block = next) {
    next = *block;
    free(block);
  }
}

static void** burst(size_t bytes, size_t size, size_t written) {
  void** last = NULL;
  for (size_t done = 0; done < bytes; done += size) last = chain(last, size, written);
  return last;
}

// Bursts of MIB in blocks of SIZE come and go, and no call follows. With KEEP, one in so many
// stays.
static void idle(void) {
  const long before = held_mib();
  for (int round = 0; round < 3; ++round) {
    size_t count = 0;
    for (void **block = burst(numbers[0] * MIB, numbers[1], numbers[1]), **next; block != NULL;
         block = next) {
      next = *block;
      if (numbers[2] == 0 || ++count % numbers[2] != 0) free(block);
    }
  }
  printf("%ld\n", held_mib() - before);
}

// The same under a limit of 1.6 bursts on RESOURCE. Then one larger block must fit, and again
// bursts.
static void limited(void) {
  const size_t bytes = numbers[0] * MIB;
  const long used = kib_in("/proc/self/status", numbers[2] == RLIMIT_AS ? "VmSize:" : "VmData:");
  const struct rlimit limit = {used * KIB + bytes / 5 * 8, RLIM_INFINITY};
  EXPECT(setrlimit(numbers[2], &limit) == 0);
  for (int round = 0; round < 2; ++round) {
    for (int time = 0; time < 2; ++time) free_chain(burst(bytes, numbers[1], 0));
    free_chain(burst(1, bytes / 4 * 5, 0));
  }
  printf("%d\n", malloc(2 * bytes) == NULL);
}

// COUNT buffers of SIZE, of which only the start is used, each with a full block of SMALL bytes.
static void sparse(void) {
  const long before = held_mib();
  for (size_t left = numbers[0]; left != 0; --left) {
    chain(NULL, numbers[1], 1);
    if (numbers[2] != 0) chain(NULL, numbers[2], numbers[2]);
  }
  printf("%ld\n", held_mib() - before);
}

// COUNT blocks of SIZE have been full, and come back from calloc. Prints how much is then resident.
static void recycled(void) {
  const size_t size = numbers[1];
  free_chain(burst(numbers[0] * size, size, size));
  free_chain(burst(numbers[0] * size, size, size));
  size_t resident = 0;
  static unsigned char pages[2048 * MIB / (4 * KIB)];
  const size_t page = getpagesize();
  for (size_t left = numbers[0]; left != 0; --left) {
    char* const block = calloc(1, size);
    EXPECT(block != NULL && mincore(block - (uintptr_t)block % page, size, pages) == 0);
    for (size_t at = 0; at < size / page; ++at) resident += (pages[at] & 1) * page;
    EXPECT((block[0] | block[size / 2 / page * page] | block[size - 1]) == 0);
  }
  printf("%zu\n", resident / MIB);
}

static sem_t stopped, resumed;

static void stand_still(int signal) {
  (void)signal;
  sem_post(&stopped);
  while (sem_wait(&resumed) != 0) continue;
}

static void* keep_growing(void* unused) {
  for (;; malloc_trim(0)) free_chain(burst(numbers[0] * MIB, numbers[1], 0));
  return unused;
}

// A thread that grows by MIB in blocks of SIZE is stopped anywhere. Prints how often we then slept.
static void beside_stopped(void) {
  pthread_t other;
  EXPECT(signal(SIGUSR1, stand_still) != SIG_ERR &&
         pthread_create(&other, NULL, keep_growing, NULL) == 0);
  long sleeps = 0;
  for (size_t round = 0; round < 100; ++round) {
    usleep(round * 7 % 900);
    EXPECT(pthread_kill(other, SIGUSR1) == 0 && sem_wait(&stopped) == 0);
    sleeps -= sleeps_so_far();
    void* const block = malloc((numbers[0] + round) * MIB);
    sleeps += sleeps_so_far();
    EXPECT(block != NULL && sem_post(&resumed) == 0);
    free(block);
  }
  printf("%ld\n", sleeps);
  fflush(stdout);
  _exit(0);
}

static pthread_barrier_t gate;

static void* join_crowd(void* seed) {
  uint64_t state = (uintptr_t)seed;
  for (int round = 0; round < 2; ++round) {
    void** last = NULL;
    pthread_barrier_wait(&gate);
    for (size_t done = 0, size = 0; done < numbers[1] * MIB / numbers[0]; done += size) {
      last = chain(last, size = 64 + random_size(&state, 19), 0);
    }
    pthread_barrier_wait(&gate);
    free_chain(last);
  }
  return NULL;
}

// From here on, any call that glibc's malloc and its threads would not make kills the process.
static void allow_what_glibc_needs(void) {
  const unsigned calls[] = {
      SYS_mmap,  SYS_munmap, SYS_mprotect,   SYS_madvise,        SYS_mremap, SYS_brk,
      SYS_futex, SYS_exit,   SYS_exit_group, SYS_rt_sigprocmask, SYS_write,  SYS_membarrier};
  enum { kCount = sizeof calls / sizeof *calls };
  struct sock_filter filter[kCount + 3] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
  for (unsigned at = 0; at < kCount; ++at) {
    filter[1 + at] =
        (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[at], kCount - at, 0);
  }
  filter[kCount + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
  filter[kCount + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  const struct sock_fprog program = {kCount + 3, filter};
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  EXPECT(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0);
}

static atomic_size_t started;

static void* start_and_join_crowd(void* seed) {
  ++started;
  return join_crowd(seed);
}

// THREADS outgrow the arena together, by MIB. None may nap, poll or yield: that would be killed.
static void crowd(void) {
  static pthread_t threads[8192];
  pthread_attr_t small;
  EXPECT(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 128 * KIB) == 0);
  EXPECT(numbers[0] <= 8192 && pthread_barrier_init(&gate, NULL, numbers[0]) == 0);
  for (size_t index = 1; index < numbers[0]; ++index) {
    EXPECT(pthread_create(&threads[index], &small, start_and_join_crowd, (void*)index) == 0);
  }
  while (started != numbers[0] - 1) usleep(1000);
  allow_what_glibc_needs();
  join_crowd(NULL);
  for (size_t index = 1; index < numbers[0]; ++index) pthread_join(threads[index], NULL);
  EXPECT(write(STDOUT_FILENO, "1\n", 2) == 2);
  _exit(0);
}

// Threads that have run since before the allocator's start-up: see start_early().
static pthread_t early_threads[40];
static atomic_bool in_main;

static void* churn_early(void* keeps) {
  void** kept = NULL;
  for (size_t count = 0; !in_main || count < 1000; ++count) {
    free_chain(burst(1, 2000, 2000));
    if (keeps != NULL && count < 20000) kept = chain(kept, 500, 500);
  }
  return kept;
}

static void start_early(int argc, char** argv, char** environment) {
  if (argc < 4 || strcmp(argv[1], "early") != 0 || environment == NULL) return;
  for (int index = 0; index < atoi(argv[2]); ++index) {
    EXPECT(pthread_create(&early_threads[index], NULL, churn_early, (void*)atol(argv[3])) == 0);
  }
}
__attribute__((section(".preinit_array"), used)) static void (*const hook)(int, char**,
                                                                           char**) = start_early;

// THREADS have churned, and perhaps KEPT blocks until now. Prints what that has cost for good.
static void early(void) {
  in_main = 1;
  for (size_t index = 0; index < numbers[0]; ++index) {
    void* kept = NULL;
    EXPECT(pthread_join(early_threads[index], &kept) == 0);
    free_chain(kept);
  }
  malloc_trim(0);
  const struct mallinfo2 heap = mallinfo2();
  printf("%ld\n",
         kib_in("/proc/self/status", "RssAnon:") / 1024 - (long)((heap.arena + heap.hblkhd) / MIB));
}

int main(int argc, char** argv) {
  static const struct Case cases[] = {CASE(idle),     CASE(limited),        CASE(sparse),
                                      CASE(recycled), CASE(beside_stopped), CASE(crowd),
                                      CASE(early),    {NULL, NULL}};
  EXPECT(argc >= 2 && argc <= 5);
  for (int index = 2; index < argc; ++index) numbers[index - 2] = strtoul(argv[index], NULL, 10);
  return run_case(cases, 2, argv);
}
