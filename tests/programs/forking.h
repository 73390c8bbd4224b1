// What the programs that fork share.
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>

#include "cases.h"

static inline void* idle(void* unused) {
  for (;;) pause();
  return unused;
}

static inline void start_thread(void* (*work)(void*), size_t argument) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, work, (void*)argument) == 0);
}

// The exit code, or minus the signal.
static inline int outcome_of(pid_t child) {
  int status = 0;
  EXPECT(child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static inline bool is_all(const char* block, size_t size, char mark) {
  return block[0] == mark && memcmp(block, block + 1, size - 1) == 0;
}
