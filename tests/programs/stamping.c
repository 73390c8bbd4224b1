// Four threads to a CPU stamp their blocks and check the stamps later, while a timer interrupts
// them and they move between CPUs. The signal handler allocates too. Then it pauses.
#include <signal.h>
#include <sys/time.h>

#include "expect.h"

enum { kHeld = 256, kSteps = 150000 };

static volatile sig_atomic_t interruptions;

static uint64_t* stamped(size_t words, uint64_t stamp) {
  uint64_t* const block = malloc((words + 2) * sizeof *block);
  EXPECT(block != NULL);
  block[0] = words;
  block[1] = block[words + 1] = stamp;
  return block;
}

static void check_and_free(uint64_t* block, uint64_t stamp) {
  EXPECT(block[1] == stamp && block[block[0] + 1] == stamp);
  free(block);
}

static void interrupt(int signal) {
  check_and_free(stamped(3, signal), signal);
  interruptions = 1;
}

static void mask_alarm(int how) {
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  pthread_sigmask(how, &alarm, NULL);
}

static void* work(void* index) {
  mask_alarm(SIG_UNBLOCK);
  uint64_t random = (size_t)index;
  uint64_t* held[kHeld] = {0};
  for (int step = 0; step < kSteps; ++step) {
    const size_t slot = next_random(&random) % kHeld;
    const uint64_t stamp = (uintptr_t)&held[slot];
    if (held[slot] != NULL) check_and_free(held[slot], stamp);
    held[slot] = stamped(random_size(&random, step % 64 == 0 ? 16 : 7), stamp);
    if (step % 5000 == 0) move_to_cpu(next_random(&random));
  }
  for (size_t slot = 0; slot < kHeld; ++slot) check_and_free(held[slot], (uintptr_t)&held[slot]);
  return NULL;
}

int main(void) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
  mask_alarm(SIG_BLOCK);  // or this thread would get them all
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
  const size_t threads = 4 * sysconf(_SC_NPROCESSORS_ONLN);
  on_threads(threads < 64 ? threads : 64, work);
  EXPECT(interruptions);
  pause_for_test();
}
