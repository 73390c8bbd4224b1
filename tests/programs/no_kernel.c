// Threads that use the whole family, from their first call, and pass blocks to each other.
// Each prints its page faults. Its two getrusage calls mark the span for strace.
#include <malloc.h>
#include <stdatomic.h>

#include "expect.h"

enum { kThreads = 4, kSlots = 1024, kSteps = 40000 };

static _Atomic(char*) slots[kSlots];
static long faults[kThreads];

static void* work(void* index) {
  uint64_t random = (size_t)index;
  touch_stack();
  const long before = faults_so_far();
  for (int step = 0; step < kSteps; ++step) {
    const size_t size = random_size(&random, step % 16 == 0 ? 23 : 16);
    char* block = NULL;
    switch (next_random(&random) % 4) {
      case 0:
        block = malloc(size);
        break;
      case 1:
        block = calloc(1, size);
        break;
      case 2:
        block = memalign((size_t)16 << next_random(&random) % 14, size);
        break;
      default:
        block = realloc(atomic_exchange(&slots[step % kSlots], NULL), size);
    }
    EXPECT(block != NULL);
    for (size_t at = 0; at < size; at += 4096) block[at] = 1;
    block[size - 1] = 1;
    free(atomic_exchange(&slots[next_random(&random) % kSlots], block));
  }
  faults[(size_t)index] = faults_so_far() - before;
  return NULL;
}

int main(void) {
  // The program's own data is not the allocator's to fault in.
  for (int slot = 0; slot < kSlots; ++slot) slots[slot] = NULL;
  for (int thread = 0; thread < kThreads; ++thread) faults[thread] = -1;
  on_threads(kThreads, work);
  for (int thread = 0; thread < kThreads; ++thread) printf("%ld\n", faults[thread]);
}
