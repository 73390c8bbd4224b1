// Uses memory that malloc knows nothing of, and prints the page faults that each kind took.
// With "fork" a child does so.
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "expect.h"

enum { kBytes = 4 << 20, kPoolBytes = 80 << 20 };

static char variables[kBytes];

__attribute__((noinline)) static long touch(volatile char* start, size_t bytes) {
  const long before = faults_so_far();
  for (size_t at = 0; at < bytes; at += 4096) start[at] = 1;
  return faults_so_far() - before;
}

__attribute__((noinline)) static void* go_deep(void* result) {
  char deep[kBytes / 4];
  *(long*)result = touch(deep, sizeof deep);
  return NULL;
}

int main(int argc, char** argv) {
  if (argc > 1 && strcmp(argv[1], "fork") == 0 && fork() != 0) return wait(NULL) > 0 ? 0 : 1;

  char* const pool =
      mmap(NULL, kPoolBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  EXPECT(pool != MAP_FAILED);
  static char* grown[(48 << 20) / 4096];  // small blocks, which growth has on huge pages
  for (size_t at = 0; at < sizeof grown / sizeof *grown; ++at)
    EXPECT((grown[at] = malloc(4096)) != NULL);
  long stack = 0;
  long thread_stack = 0;
  pthread_t thread;
  go_deep(&stack);
  EXPECT(pthread_create(&thread, NULL, go_deep, &thread_stack) == 0);
  EXPECT(pthread_join(thread, NULL) == 0);
  for (size_t at = 0; at < sizeof grown / sizeof *grown; ++at) touch(grown[at], 1);
  printf("{\"pid\": %d, \"stack\": %ld, \"thread\": %ld, \"variables\": %ld, \"pool\": %ld}\n",
         getpid(), stack, thread_stack, touch(variables, kBytes), touch(pool, kPoolBytes));
  EXPECT(fflush(stdout) == 0);
  getchar();
  return 0;
}
