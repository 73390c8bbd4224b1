// heir STEP...: a server that takes these steps, prints its pid, and then allocates until its input
// ends. Its blocks must hold what it wrote throughout, whatever pages they are on.
//
//   daemon, by_hand   daemonizes with daemon(), or with two forks
//   successor         starts its own program on the remaining steps
//   worker, helper    forks; the helper leaves the session
//   threads           starts threads that write to the heap without rest
//   cloning           starts a thread whose children of clone overwrite their heap
//   bound             allocates for an arena of mallctl's, and resets that in the end
//   headless          ends its first thread
//   frugal            allocates so little that it never leaves the fast path
//   cancelled         starts a thread that allocates with a cancellation pending
//   uring, aio, guard, heap_stack, lodger   does something that rules out moving the heap
//
// After `successor`, `worker` and `helper`, the parent waits to be killed.
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "forking.h"

enum { kThreads = 3, kCounters = 1 << 16, kKept = 3 << 20, kPage = 1 << 16 };

__attribute__((weak)) int mallctl(const char* name, void* old, size_t* old_size, void* new,
                                  size_t size);

static char* kept;
static unsigned created;
static atomic_bool ending;
static pthread_t threads[kThreads];
static size_t thread_count, request = 1 << 20;

// A write that is lost shows in the next pass.
static void* count(void* unused) {
  volatile size_t* const counters = calloc(kCounters, sizeof *counters);
  for (size_t pass = 0; !ending; ++pass) {
    for (size_t i = 0; i < kCounters; i += 64) EXPECT(counters[i]++ == pass);
    free(malloc(pass % 5000));
  }
  return unused;
}

static void* allocate_while_cancelled(void* unused) {
  EXPECT(pthread_cancel(pthread_self()) == 0);
  while (!ending) free(malloc(1 << 20));
  return unused;
}

static int overwrite(void* unused) { return memset(kept, 'c', kPage) == unused; }

static void* keep_cloning(void* unused) {
  static char stack[kPage];
  while (!ending) EXPECT(outcome_of(clone(overwrite, stack + kPage, SIGCHLD, NULL)) == 0);
  return unused;
}

// Then it overwrites what that has freed, which must be nothing of the library's.
static void reset_created(void) {
  char name[32];
  sprintf(name, "arena.%u.reset", created);
  EXPECT(mallctl("thread.arena", NULL, NULL, &(unsigned){0}, sizeof created) == 0);
  EXPECT(mallctl(name, NULL, NULL, NULL, 0) == 0);
  for (size_t size = 16; size < 2048; size += 16) {
    for (int count = 0; count < 64; ++count) memset(malloc(size), 0xff, size);
  }
}

static void* serve(void* unused) {
  dprintf(STDOUT_FILENO, "%d\n", getpid());
  for (struct pollfd input = {STDIN_FILENO, POLLIN, 0}; poll(&input, 1, 2) == 0;)
    free(malloc(request));

  ending = true;
  while (thread_count > 0) EXPECT(pthread_join(threads[--thread_count], NULL) == 0);
  if (created != 0) reset_created();
  const pid_t child = fork();
  if (child == 0) _exit(!is_all(memset(kept, 'c', kKept), kKept, 'c'));
  EXPECT(outcome_of(child) == 0 && is_all(kept, kKept, 'k'));
  dprintf(STDOUT_FILENO, "ok\n");
  return unused;
}

static void* serve_after(void* first_thread) {
  EXPECT(pthread_join((pthread_t)first_thread, NULL) == 0);
  return serve(NULL);
}

static int lodge(void* unused) {
  while (!ending) syscall(SYS_sched_yield);
  return unused != NULL;
}

static void stay_if(bool is_parent) {
  if (is_parent) idle(NULL);
}

static void take(char** steps) {
  const char* const step = *steps;
  if (strcmp(step, "daemon") == 0) {
    EXPECT(daemon(0, 1) == 0);
  } else if (strcmp(step, "by_hand") == 0) {
    if (fork() != 0) _exit(0);
    EXPECT(setsid() > 0);
    if (fork() != 0) _exit(0);
  } else if (strcmp(step, "successor") == 0) {
    pid_t successor = 0;
    EXPECT(posix_spawn(&successor, "/proc/self/exe", NULL, NULL, steps, environ) == 0);
    stay_if(true);
  } else if (strcmp(step, "worker") == 0) {
    stay_if(fork() != 0);
  } else if (strcmp(step, "helper") == 0) {
    stay_if(fork() != 0);
    EXPECT(setsid() > 0);
  } else if (strcmp(step, "threads") == 0) {
    while (thread_count < kThreads)
      EXPECT(pthread_create(&threads[thread_count++], NULL, count, NULL) == 0);
  } else if (strcmp(step, "cancelled") == 0) {
    EXPECT(pthread_create(&threads[thread_count++], NULL, allocate_while_cancelled, NULL) == 0);
  } else if (strcmp(step, "cloning") == 0) {
    EXPECT(pthread_create(&threads[thread_count++], NULL, keep_cloning, NULL) == 0);
  } else if (strcmp(step, "bound") == 0) {
    EXPECT(mallctl("arenas.create", &created, &(size_t){sizeof created}, NULL, 0) == 0);
    EXPECT(mallctl("thread.arena", NULL, NULL, &created, sizeof created) == 0);
  } else if (strcmp(step, "headless") == 0) {
    start_thread(serve_after, pthread_self());
    pthread_exit(NULL);
  } else if (strcmp(step, "frugal") == 0) {
    request = 64;
    free(malloc(request));
  } else if (strcmp(step, "lodger") == 0) {
    static char stack[kPage];
    EXPECT(clone(lodge, stack + kPage, CLONE_VM | CLONE_SETTLS, NULL, NULL,
                 __builtin_thread_pointer(), NULL) > 0);
  } else if (strcmp(step, "uring") == 0) {
    EXPECT(syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){0}) >= 0);
  } else if (strcmp(step, "aio") == 0) {
    EXPECT(syscall(SYS_io_setup, 4, &(aio_context_t){0}) == 0);
  } else if (strcmp(step, "guard") == 0) {
    EXPECT(mprotect(aligned_alloc(kPage, kPage), kPage, PROT_NONE) == 0);
  } else {
    EXPECT(strcmp(step, "heap_stack") == 0);
    pthread_attr_t attributes;
    EXPECT(pthread_attr_init(&attributes) == 0);
    EXPECT(pthread_attr_setstack(&attributes, aligned_alloc(kPage, 4 * kPage), 4 * kPage) == 0);
    EXPECT(pthread_create(&threads[thread_count++], &attributes, count, NULL) == 0);
  }
}

int main(int argc, char** argv) {
  kept = memset(malloc(kKept), 'k', kKept);
  for (int i = 1; i < argc; ++i) take(argv + i);
  serve(NULL);
}
