// What the parent of a fork with userfaultfd goes through while its child copies a large heap.
#include <fcntl.h>
#include <linux/capability.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "forking.h"

static const size_t kSize = 200 * MIB;
static char* block;

static long faults(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

// In the 120 pages of the arena, that is. The kernel copies on write the stack and the thread's
// control block, which may cost a fault each.
static void expect_no_faults(void) {
  char* const fresh = malloc(40 * MIB);
  const long before = faults();
  memset(block, 'a', kSize);
  memset(fresh, 'f', 40 * MIB);
  EXPECT(faults() - before <= 2);
  free(fresh);
}

static pid_t fork_to_expect(char mark) {
  const pid_t child = fork();
  if (child == 0) _exit(!is_all(block, kSize, mark));
  return child;
}

static void no_faults_afterwards(void) {
  EXPECT(outcome_of(fork_to_expect('a')) == 0);
  expect_no_faults();
}

static void forks_in_a_row(void) {
  pid_t children[3];
  for (int index = 0; index < 3; ++index) {
    const pid_t child = children[index] = fork();
    if (child == 0) _exit(block[0] != 'a' + index || block[kSize - 1] != 'a' + index);
    block[0] = block[kSize - 1] = (char)('b' + index);
  }
  for (int index = 0; index < 3; ++index) EXPECT(outcome_of(children[index]) == 0);
}

// Tries until the signal has come in mid-copy, which shows in the parent's faults.
static void interrupt_child(int signal) {
  for (int tries = 0;; ++tries) {
    EXPECT(tries < 20);
    const pid_t child = fork();
    if (child == 0) idle(NULL);
    kill(child, signal);
    const long before = faults();
    EXPECT(is_all(block, kSize, 'a'));
    const bool in_mid_copy = faults() - before > 10;
    if (!in_mid_copy) kill(child, SIGKILL);
    EXPECT(outcome_of(child) == -SIGKILL);
    if (in_mid_copy) break;
  }
  no_faults_afterwards();
}

static void killed_child(void) { interrupt_child(SIGKILL); }

static void stopped_child(void) { interrupt_child(SIGSTOP); }

// No process can be made in a pid namespace whose first one has exited.
static void failed_clone(void) {
  EXPECT(unshare(CLONE_NEWPID) == 0);
  EXPECT(outcome_of(fork_to_expect('a')) == 0);
  EXPECT(fork() == -1 && errno == ENOMEM);
  expect_no_faults();
}

// Its execve reads the arguments from the heap.
static void* spawn_on(void* unused) {
  char** const arguments = calloc(2, sizeof *arguments);
  arguments[0] = strdup("true");
  for (;;) {
    pid_t pid = 0;
    EXPECT(posix_spawn(&pid, "/bin/true", NULL, NULL, arguments, arguments + 1) == 0);
    EXPECT(outcome_of(pid) == 0);
  }
  return unused;
}

// A spawned process that hangs would outlive this one.
static void end_group(int number) {
  (void)number;
  kill(0, SIGKILL);
}

// Processes that are spawned during the fork inherit its descriptors.
static void killed_child_beside_spawns(void) {
  EXPECT(setpgid(0, 0) == 0);
  signal(SIGALRM, end_group);
  start_thread(spawn_on, 0);
  start_thread(spawn_on, 0);
  for (int round = 0; round < 300; ++round) {
    alarm(10);
    const pid_t child = fork();
    if (child == 0) idle(NULL);
    EXPECT(child > 0 && kill(child, SIGKILL) == 0 && outcome_of(child) == -SIGKILL);
    usleep(300);
  }
  EXPECT(is_all(block, kSize, 'a'));
}

static void locked_memory(void) {
  EXPECT(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
  no_faults_afterwards();
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  EXPECT((size_t)usage.ru_maxrss * KIB < kSize / 2);
}

// The child must not see what the parent writes next.
static void one_moment(void) {
  memset(block, 'a', kSize);
  const pid_t child = fork_to_expect('a');
  for (size_t at = kSize; at > 0; at -= MIB) ((volatile char*)block)[at - 1] = 'b';
  EXPECT(outcome_of(child) == 0);
}

static void* log_on(void* unused) {
  for (;; usleep(50)) {
    for (int stream = 1; stream <= 2; ++stream) EXPECT(write(stream, "a line\n", 7) == -1);
  }
  return unused;
}

// Without the capability, the way through /dev/userfaultfd leaves descriptor 2 free for a socket.
static void closed_streams(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct sets[2];
  EXPECT(syscall(SYS_capget, &header, sets) == 0);
  if (access("/dev/userfaultfd", R_OK | W_OK) == 0) sets[0].effective &= ~(1U << CAP_SYS_PTRACE);
  EXPECT(syscall(SYS_capset, &header, sets) == 0 && close_range(0, 2, 0) == 0);
  start_thread(log_on, 0);
  for (int round = 0; round < 10; ++round) one_moment();
  for (int stream = 0; stream <= 2; ++stream) EXPECT(fcntl(stream, F_GETFD) == -1);
}

// A handover takes six, and a pause two.
static void few_descriptors(void) {
  EXPECT(close_range(3, ~0U, 0) == 0);
  for (rlim_t spare = 0; spare <= 7; ++spare) {
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3 + spare, 64}) == 0);
    const pid_t child = fork_to_expect('a');
    EXPECT(spare < 2 ? child == -1 && errno == ENOMEM : outcome_of(child) == 0);
  }
}

static void* flush_all(void* unused) {
  fflush(NULL);
  return unused;
}

static void* fork_late(void* unused) {
  usleep(50000);
  const pid_t child = fork_to_expect('a');
  EXPECT(outcome_of(child) == 0);
  return unused;
}

// The fork waits for the flush, and that for this thread. A slow start only makes it an easier
// case.
static void priority_mutex_during_a_fork(void) {
  alarm(30);
  pthread_t forker;
  flockfile(stdout);
  start_thread(flush_all, 0);
  EXPECT(pthread_create(&forker, NULL, fork_late, NULL) == 0);
  usleep(150000);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
  EXPECT(pthread_mutex_init(malloc(sizeof(pthread_mutex_t)), &attributes) == 0);
  funlockfile(stdout);
  EXPECT(pthread_join(forker, NULL) == 0);
}

int main(int argc, char** argv) {
  block = malloc(kSize);
  EXPECT(block);
  memset(block, 'a', kSize);
  start_thread(idle, 0);
  const struct Case cases[] = {CASE(no_faults_afterwards),
                               CASE(forks_in_a_row),
                               CASE(killed_child),
                               CASE(stopped_child),
                               CASE(killed_child_beside_spawns),
                               CASE(failed_clone),
                               CASE(locked_memory),
                               CASE(one_moment),
                               CASE(closed_streams),
                               CASE(few_descriptors),
                               CASE(priority_mutex_during_a_fork),
                               {0}};
  return run_case(cases, argc, argv);
}
