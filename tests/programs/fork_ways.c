// fork_ways WAY: forks in that way, beside a thread if $THREADED is set. Parent and child then
// overwrite every block, and each must see only its own writes. The child says "ok".
// Half of the blocks are from the arena that $SECOND names, if any. With $BLOCKED, it is like many
// a server: its signals are blocked, and it has a stream open, which glibc writes to in the child.
#include <fcntl.h>
#include <malloc.h>
#include <pty.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "forking.h"

// Null in the static build.
__attribute__((weak)) void* hugeslab_arena_open(const char* name, char* why, size_t why_size);
__attribute__((weak)) void* hugeslab_alloc(void* arena, size_t size);

enum { kBlocks = 300 };
static char* blocks[kBlocks];
static size_t sizes[kBlocks];
static int go[2];  // closed by the parent once it has written
static int out;
static pid_t forked;

static void paint(char mark) {
  for (size_t index = 0; index < kBlocks; ++index) memset(blocks[index], mark, sizes[index]);
}

static void expect_paint(char mark) {
  for (size_t index = 0; index < kBlocks; ++index)
    EXPECT(is_all(blocks[index], sizes[index], mark));
}

// Every third block is replaced and every third grown. Freed memory must not show in calloc's.
static void rearrange(void) {
  for (size_t index = 0; index < kBlocks; index += 3) {
    free(blocks[index]);
    blocks[index] = calloc(1, sizes[index]);
    EXPECT(blocks[index] && is_all(blocks[index], sizes[index], 0));
    memset(blocks[index], blocks[index + 2][0], sizes[index]);
    EXPECT(malloc_usable_size(blocks[index + 1]) >= sizes[index + 1]);
    blocks[index + 1] = realloc(blocks[index + 1], 2 * sizes[index + 1]);
    EXPECT(blocks[index + 1]);
  }
}

static void live_as_child(void) {
  char nothing = 0;
  close(go[1]);
  EXPECT(read(go[0], &nothing, 1) == 0);
  expect_paint('a');
  paint('c');
  rearrange();
  expect_paint('c');
}

static void report_and_exit(void) {
  EXPECT(write(out, "ok\n", 3) == 3);
  exit(0);
}

static void part(pid_t child) {
  if (child == 0) {
    live_as_child();
    report_and_exit();
  }
  paint('p');
  close(go[1]);
  EXPECT(outcome_of(child) == 0);
  rearrange();
  expect_paint('p');
}

static void plain(void) { part(fork()); }

static void without_handlers(void) { part(_Fork()); }

static void terminal(void) {
  int master = -1;
  part(forkpty(&master, NULL, NULL, NULL));
}

static void daemonize(void) {
  EXPECT(daemon(0, 0) == 0);
  part(0);
}

static void parent_exits(void) {
  if (fork() == 0) part(0);
}

// The new image leases an instance, and overwrites its heap too.
static void parent_execs(void) {
  if (fork() == 0) part(0);
  EXPECT(execl("/proc/self/exe", "fork_ways", "just_paint", NULL) == 0);
}

static void just_paint(void) {
  paint('x');
  EXPECT(wait(NULL) > 0);
}

static void grandchild(void) {
  const pid_t child = fork();
  if (child != 0) return part(child);
  live_as_child();
  paint('a');
  EXPECT(pipe(go) == 0);
  start_thread(idle, 0);
  plain();
}

// Locals on the stack must arrive like any block, and the signal mask must be as it was.
static void fork_here(void) {
  volatile char local[4096];
  for (size_t at = 0; at < sizeof local; ++at) local[at] = (char)at;
  sigset_t before, after;
  sigprocmask(SIG_BLOCK, NULL, &before);
  forked = fork();
  sigprocmask(SIG_BLOCK, NULL, &after);
  for (size_t at = 0; at < sizeof local; ++at) EXPECT(local[at] == (char)at);
  for (int number = 1; number < 32; ++number) {
    EXPECT(sigismember(&before, number) == sigismember(&after, number));
  }
}

static void on_a_coroutine(void (*work)(void)) {
  ucontext_t* const contexts = calloc(2, sizeof *contexts);
  getcontext(&contexts[1]);
  contexts[1].uc_stack = (stack_t){.ss_sp = malloc(32 * KIB), .ss_size = 32 * KIB};
  contexts[1].uc_link = &contexts[0];
  sigfillset(&contexts[1].uc_sigmask);
  makecontext(&contexts[1], work, 0);
  swapcontext(&contexts[0], &contexts[1]);
}

static void coroutine(void) {
  on_a_coroutine(fork_here);
  part(forked);
}

static void on_signal(int number) {
  (void)number;
  fork_here();
}

// SIGSYS, because the library borrows that one and must give it back.
static void signal_handler(void) {
  const stack_t stack = {.ss_sp = malloc(64 * KIB), .ss_size = 64 * KIB};
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
  EXPECT(sigaltstack(&stack, NULL) == 0 && sigaction(SIGSYS, &action, NULL) == 0);
  raise(SIGSYS);
  EXPECT(sigaction(SIGSYS, NULL, &action) == 0 && action.sa_handler == on_signal);
  part(forked);
}

// These handlers are registered before any constructor has run, the library's included.
static void (*early_prepare)(void);
static void (*early_child)(void);

static void run_early_prepare(void) {
  void (*const handler)(void) = early_prepare;
  early_prepare = NULL;
  if (handler) handler();
}

static void run_early_child(void) {
  if (early_child) early_child();
}

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                      void* object);

// In a static program, only this way gets ahead of the library's handlers.
static void (*earliest_prepare)(void);

static void run_earliest_prepare(void) {
  void (*const handler)(void) = earliest_prepare;
  earliest_prepare = NULL;
  if (handler) handler();
}

static void register_early(void) {
  __register_atfork(run_earliest_prepare, NULL, NULL, NULL);
  pthread_atfork(run_early_prepare, NULL, run_early_child);
}
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = register_early;

static void work_in_handler(void) {
  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  expect_paint('z');
  rearrange();
  EXPECT(close(-1) == -1 && errno == EBADF);
  sigprocmask(SIG_SETMASK, &before, NULL);
  paint('a');
}

static void atfork_handlers(void) {
  paint('z');
  early_prepare = work_in_handler;
  early_child = rearrange;
  plain();
}

static void fork_and_wait(void) {
  const pid_t child = fork();
  if (child == 0) _exit(!is_all(blocks[0], sizes[0], 'a'));
  EXPECT(outcome_of(child) == 0);
}

static void from_atfork_handler(void) {
  early_prepare = fork_and_wait;
  plain();
}

// clone3 is refused in the way that its callers expect of a sandbox.
static void raw_clone(void) {
  const uint64_t arguments[8] = {[4] = SIGCHLD};
  EXPECT(syscall(SYS_clone3, arguments, sizeof arguments) == -1 && errno == ENOSYS);
  part((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

static int scribble(void* unused) {
  paint('c');
  return unused != NULL;
}

int __clone(int (*function)(void*), void* stack, int flags, void* argument, ...);

static void clone_behind_libc(void) {
  static char stack[64 * KIB];
  const pid_t child = __clone(scribble, stack + sizeof stack, SIGCHLD, NULL);
  EXPECT(outcome_of(child) == -SIGSEGV);
  expect_paint('a');
  report_and_exit();
}

static int live_as_clone(void* stack) {
  EXPECT((size_t)((char*)__builtin_frame_address(0) - (char*)stack) < 256 * KIB);
  live_as_child();
  EXPECT(write(out, "ok\n", 3) == 3);
  return 0;
}

static void clone_on(char* stack) { part(clone(live_as_clone, stack + 256 * KIB, SIGCHLD, stack)); }

static void clone_on_static_stack(void) {
  static char stack[256 * KIB];
  clone_on(stack);
}

static void clone_on_heap_stack(void) { clone_on(malloc(256 * KIB)); }

static int check_and_scribble(void* unused) {
  (void)unused;
  expect_paint('a');
  paint('c');
  rearrange();
  return 7;
}

// With the flags in $FLAGS. Says "ok" if the child has its own heap, or as $REFUSED says, is none.
static void clone_with_flags(void) {
  const int flags = atoi(getenv("FLAGS"));
  pid_t* const ids = calloc(2, sizeof *ids);
  char* const stack = malloc(MIB);
  const pid_t child =
      clone(check_and_scribble, stack + MIB, flags | SIGCHLD, NULL, &ids[0], stack, &ids[1]);
  if (getenv("REFUSED")) {
    EXPECT(child == -1 && errno == ENOMEM);
  } else {
    EXPECT(outcome_of(child) == 7);
    EXPECT((flags & CLONE_PARENT_SETTID) == 0 || ids[0] == child);
    EXPECT((flags & CLONE_PIDFD) == 0 || (ids[0] > 0 && close(ids[0]) == 0));
  }
  expect_paint('a');
  report_and_exit();
}

static atomic_bool may_leave;

static int lodge(void* program) {
  while (!may_leave) sched_yield();
  if (program != NULL) execl(program, program, "30", NULL);
  return 0;
}

// A child that shares the memory can't be held, so forks wait for it to exit or to call exec.
static void beside_a_lodger(void) {
  static char stack[64 * KIB];
  pid_t id = 0;
  pid_t lodger = clone(lodge, stack + sizeof stack, CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD, NULL,
                       NULL, NULL, &id);
  EXPECT(fork() == -1 && errno == ENOMEM);
  may_leave = true;
  EXPECT(outcome_of(lodger) == 0);
  lodger = clone(lodge, stack + sizeof stack, CLONE_VM | SIGCHLD, "/bin/sleep");
  plain();
  EXPECT(kill(lodger, SIGKILL) == 0 && outcome_of(lodger) == -SIGKILL);
}

static void* return_at_once(void* unused) { return unused; }

static void after_joining(void) {
  for (int round = 0; round < 50; ++round) {
    on_threads(2, return_at_once);
    fork_and_wait();
  }
  plain();
}

// Twice the program closes every descriptor, and opens files of its own under all their numbers.
static void after_closing_descriptors(void) {
  for (int round = 0; round < 2; ++round) {
    EXPECT(close_range(go[1] + 1, ~0U, 0) == 0);
    for (int fd = go[1] + 1; fd < 600; ++fd) EXPECT(open("/dev/null", O_RDONLY) == fd);
    fork_and_wait();
    for (int fd = go[1] + 1; fd < 600; ++fd) EXPECT(read(fd, &fd, 1) == 0);
  }
  plain();
}

// Parent and child both have the pid 1.
static void init_of_init(void) {
  EXPECT(getpid() == 1 && unshare(CLONE_NEWPID) == 0);
  plain();
}

// Sees one only under $BLOCKED.
static bool a_child_has_crashed(void) {
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  siginfo_t how;
  return sigtimedwait(&child_ended, &how, &(struct timespec){0}) > 0 && how.si_code != CLD_EXITED;
}

static void* expect_refusal(void* unused) {
  EXPECT(fork() == -1 && errno == ENOMEM);
  EXPECT(wait(NULL) == -1 && errno == ECHILD && !a_child_has_crashed());
  rearrange();
  expect_paint('a');
  report_and_exit();
  return unused;
}

static void refused(void) { expect_refusal(NULL); }

static void refused_on_a_coroutine(void) { on_a_coroutine(refused); }

static void refused_twice(void) {
  EXPECT(fork() == -1 && _Fork() == -1);
  pause_for_test();
}

static void on_a_stack_from_malloc(void) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, aligned_alloc(4096, MIB), MIB);
  EXPECT(pthread_create(&thread, &attributes, expect_refusal, NULL) == 0);
  pthread_join(thread, NULL);
}

static void make_priority_mutex(pthread_mutex_t* mutex) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
  EXPECT(pthread_mutex_init(mutex, &attributes) == 0);
  EXPECT(pthread_mutex_lock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0);
}

// A handover minds neither one outside the heap nor an ordinary one inside it.
static void priority_mutex(void) {
  static pthread_mutex_t outside;
  make_priority_mutex(&outside);
  EXPECT(pthread_mutex_init(malloc(sizeof outside), NULL) == 0);
  fork_and_wait();
  fputs("now in the heap\n", stderr);
  make_priority_mutex(malloc(sizeof outside));
  plain();
}

static bool is_readable(const char* page) { return access(page, F_OK) == 0 || errno != EFAULT; }

static bool is_writable(char* page) {
  const int zeros = open("/dev/zero", O_RDONLY);
  const bool writable = read(zeros, page, 1) == 1;
  close(zeros);
  return writable;
}

// Both sides keep what mprotect did, and the bytes behind it. So does a grandchild.
static void protected_blocks(void) {
  char* const hidden = memset(aligned_alloc(2 * MIB, 4 * MIB), 'h', 4 * MIB);
  char* const frozen = hidden + 2 * MIB;
  EXPECT(mprotect(hidden, 2 * MIB, PROT_NONE) == 0 && mprotect(frozen, 2 * MIB, PROT_READ) == 0);
  pid_t child = 0;
  for (int depth = 0; depth < 2 && child == 0; ++depth) child = fork();
  EXPECT(!is_readable(hidden) && !is_writable(frozen) && is_all(frozen, 2 * MIB, 'h'));
  EXPECT(mprotect(hidden, 2 * MIB, PROT_READ) == 0 && is_all(hidden, 2 * MIB, 'h'));
  if (child == 0) report_and_exit();
  EXPECT(outcome_of(child) == 0);
}

static void unreadable_behind_libc(void) {
  EXPECT(syscall(SYS_mprotect, aligned_alloc(2 * MIB, 2 * MIB), 2 * MIB, PROT_NONE) == 0);
  refused();
}

static sem_t has_blocked;

static void* block_every_signal(void* unused) {
  EXPECT(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){~0ULL}, NULL, 8) == 0);
  sem_post(&has_blocked);
  return idle(unused);
}

static void beside_a_deaf_thread(void) {
  EXPECT(sem_init(&has_blocked, 0, 0) == 0);
  start_thread(block_every_signal, 0);
  sem_wait(&has_blocked);
  refused();
}

static void without_proc(void) {
  EXPECT(chroot("/dev") == 0);
  refused();
}

static void* outlive_main(void* main_thread) {
  EXPECT(pthread_join((pthread_t)main_thread, NULL) == 0);
  plain();
  exit(0);
}

static void after_main_has_exited(void) {
  start_thread(outlive_main, pthread_self());
  pthread_exit(NULL);
}

static void beside_a_crowd(void) {
  for (int count = 0; count < 1000; ++count) start_thread(idle, 0);
  plain();
}

static atomic_long ticks;
static atomic_long* heap_ticks;

static void* tick(void* unused) {
  for (;; ++*heap_ticks) ++ticks;
  return unused;
}

static void await_a_tick(void) {
  for (const long before = ticks; ticks < before + 10;) usleep(1000);
}

// In a static program without the trap, the handler comes after the copy, as glibc's locks do.
static void waiting_for_a_held_thread(void) {
  heap_ticks = calloc(1, sizeof *heap_ticks);
  start_thread(tick, 0);
  earliest_prepare = await_a_tick;
  const pid_t child = fork();
  if (child == 0) EXPECT(ticks - *heap_ticks <= 1);
  part(child);
  EXPECT(wait(NULL) == -1 && errno == ECHILD);
}

static void* fork_on_thread(void* unused) {
  fork_and_wait();
  return unused;
}

static void fork_bare(int number) {
  (void)number;
  const pid_t child = _Fork();
  if (child == 0) _exit(!is_all(blocks[0], sizes[0], 'a'));
  EXPECT(getenv("REFUSED") ? child == -1 && errno == EAGAIN : outcome_of(child) == 0);
}

// Runs under glibc's lock on the list of streams, which the other thread's fork() waits for.
static ssize_t interrupt_flush(void* thread, const char* data, size_t size) {
  (void)data;
  EXPECT(pthread_create(thread, NULL, fork_on_thread, NULL) == 0);
  usleep(300000);
  raise(SIGUSR1);
  return (ssize_t)size;
}

static void signal_during_another_fork(void) {
  pthread_t thread;
  signal(SIGUSR1, fork_bare);
  FILE* const stream = fopencookie(&thread, "w", (cookie_io_functions_t){.write = interrupt_flush});
  EXPECT(stream && fputc('x', stream) == 'x' && fflush(NULL) == 0);
  EXPECT(pthread_join(thread, NULL) == 0);
  without_handlers();
}

static sem_t stopped;

static void answer_stop(int number) {
  (void)number;
  sem_post(&stopped);
}

// On pool pages it waits behind the other fork, and may give up.
static void* fork_bare_on_thread(void* unused) {
  const pid_t child = _Fork();
  if (child == 0) _exit(0);
  EXPECT(child < 0 ? errno == EAGAIN : outcome_of(child) == 0);
  return unused;
}

static void* open_on_thread(void* unused) {
  char why[256];
  if (hugeslab_arena_open) hugeslab_arena_open("absent", why, sizeof why);
  return unused;
}

static void* (*const waiters[])(void*) = {fork_on_thread, fork_bare_on_thread, open_on_thread};
enum { kWaiters = sizeof waiters / sizeof *waiters };
static pthread_barrier_t all_stopped;

static void* wait_somewhere(void* index) {
  waiters[(size_t)index](NULL);
  pthread_barrier_wait(&all_stopped);
  return NULL;
}

// As a collector would, while a thread that it has stopped has glibc's lock on the streams.
static ssize_t stop_the_world(void* cookie, const char* data, size_t size) {
  (void)data;
  pthread_t* const threads = cookie;
  for (size_t index = 0; index < kWaiters; ++index) {
    EXPECT(pthread_create(&threads[index], NULL, wait_somewhere, (void*)index) == 0);
    usleep(100000);
  }
  for (size_t index = 0; index < kWaiters; ++index) {
    EXPECT(pthread_kill(threads[index], SIGPWR) == 0);
    EXPECT(sem_timedwait(&stopped, &(struct timespec){.tv_sec = time(NULL) + 30}) == 0);
  }
  return (ssize_t)size;
}

static void stops_during_a_fork(void) {
  pthread_t threads[kWaiters];
  EXPECT(sem_init(&stopped, 0, 0) == 0);
  EXPECT(pthread_barrier_init(&all_stopped, NULL, kWaiters + 1) == 0);
  signal(SIGPWR, answer_stop);
  FILE* const stream = fopencookie(threads, "w", (cookie_io_functions_t){.write = stop_the_world});
  EXPECT(stream && fputc('x', stream) == 'x' && fflush(NULL) == 0);
  pthread_barrier_wait(&all_stopped);
  for (size_t index = 0; index < kWaiters; ++index) EXPECT(pthread_join(threads[index], NULL) == 0);
  plain();
}

static _Atomic(char*) late_block;
static atomic_int forks_since_opening;

// Freeing a large block looks at every open arena.
static void* keep_forking(void* bare) {
  while (forks_since_opening < 8) {
    const bool opened = late_block != NULL;
    const pid_t child = bare ? _Fork() : fork();
    if (child == 0) {
      free(malloc(MIB));
      _exit(late_block != NULL && *late_block != 'l');
    }
    EXPECT(child < 0 ? bare && errno == EAGAIN : outcome_of(child) == 0);
    forks_since_opening += opened;
  }
  return NULL;
}

// The process gets its first pool pages, those of the arena that $LATE names, amid forks.
static void* open_or_fork(void* index) {
  if ((size_t)index < 3) return keep_forking((void*)((size_t)index % 2));
  fork_and_wait();
  void* const arena = hugeslab_arena_open(getenv("LATE"), NULL, 0);
  EXPECT(arena != NULL);
  late_block = memset(hugeslab_alloc(arena, 100), 'l', 100);
  return NULL;
}

static void opening_amid_forks(void) {
  on_threads(4, open_or_fork);
  plain();
}

// Parent and child both stay, to be looked at. The child gives its pid.
static void stay(void) {
  const pid_t child = fork();
  if (child != 0) return part(child);
  live_as_child();
  dprintf(out, "%d\n", getpid());
  pause_for_test();
}

int main(int argc, char** argv) {
  void* const second = getenv("SECOND") ? hugeslab_arena_open(getenv("SECOND"), NULL, 0) : NULL;
  EXPECT(second || !getenv("SECOND"));
  uint64_t random = 1;
  for (size_t index = 0; index < kBlocks; ++index) {
    sizes[index] = 1 + random_size(&random, 20);
    blocks[index] =
        second && index % 2 ? hugeslab_alloc(second, sizes[index]) : malloc(sizes[index]);
    EXPECT(blocks[index]);
  }
  paint('a');
  rearrange();
  out = dup(STDOUT_FILENO);
  EXPECT(pipe2(go, O_CLOEXEC) == 0);
  if (getenv("BLOCKED")) {
    sigset_t all;
    sigfillset(&all);
    EXPECT(sigprocmask(SIG_SETMASK, &all, NULL) == 0 && fdopen(out, "w") != NULL);
  }
  if (getenv("THREADED")) start_thread(idle, 0);

  const struct Case cases[] = {CASE(plain),
                               CASE(without_handlers),
                               CASE(terminal),
                               CASE(daemonize),
                               CASE(parent_exits),
                               CASE(parent_execs),
                               CASE(just_paint),
                               CASE(grandchild),
                               CASE(coroutine),
                               CASE(signal_handler),
                               CASE(atfork_handlers),
                               CASE(from_atfork_handler),
                               CASE(raw_clone),
                               CASE(clone_behind_libc),
                               CASE(beside_a_lodger),
                               CASE(clone_on_static_stack),
                               CASE(clone_on_heap_stack),
                               CASE(clone_with_flags),
                               CASE(stops_during_a_fork),
                               CASE(after_joining),
                               CASE(after_closing_descriptors),
                               CASE(init_of_init),
                               CASE(refused),
                               CASE(refused_on_a_coroutine),
                               CASE(refused_twice),
                               CASE(on_a_stack_from_malloc),
                               CASE(priority_mutex),
                               CASE(protected_blocks),
                               CASE(unreadable_behind_libc),
                               CASE(beside_a_deaf_thread),
                               CASE(without_proc),
                               CASE(after_main_has_exited),
                               CASE(beside_a_crowd),
                               CASE(waiting_for_a_held_thread),
                               CASE(signal_during_another_fork),
                               CASE(opening_amid_forks),
                               CASE(stay),
                               {0}};
  return run_case(cases, argc, argv);
}
