// What the small test programs share.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define EXPECT(condition)                                                     \
  do {                                                                        \
    if (!(condition)) {                                                       \
      fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
      _exit(1);                                                               \
    }                                                                         \
  } while (0)

static inline uint64_t next_random(uint64_t* state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return *state >> 24;
}

// Each power of two up to 2^bits is as likely as any other.
static inline size_t random_size(uint64_t* state, unsigned bits) {
  const size_t top = (size_t)1 << next_random(state) % (bits + 1);
  return 1 + next_random(state) % top;
}

static inline void move_to_cpu(size_t number) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(number % sysconf(_SC_NPROCESSORS_ONLN), &cpus);
  EXPECT(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
}

// Runs `work(index)` on that many threads, at most 64, and waits for them.
static inline void on_threads(size_t count, void* (*work)(void*)) {
  pthread_t threads[64];
  for (size_t index = 0; index < count; ++index) {
    EXPECT(pthread_create(&threads[index], NULL, work, (void*)index) == 0);
  }
  for (size_t index = 0; index < count; ++index) pthread_join(threads[index], NULL);
}

// Of this thread.
static inline long faults_so_far(void) {
  struct rusage usage;
  EXPECT(getrusage(RUSAGE_THREAD, &usage) == 0);
  return usage.ru_minflt + usage.ru_majflt;
}

// So that deeper calls fault in no stack.
static __attribute__((noinline, unused)) void touch_stack(void) {
  volatile char stack[32 * KIB];
  for (size_t at = 0; at < sizeof stack; at += 512) stack[at] = 1;
}

// Lets the test look at the process from outside.
static inline void pause_for_test(void) {
  char reply = 0;
  EXPECT(write(STDOUT_FILENO, "paused\n", 7) == 7 && read(STDIN_FILENO, &reply, 1) >= 0);
}
