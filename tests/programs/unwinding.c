// Takes backtraces from a timer's signal, as a CPU profiler does, while it allocates in every way.
// Prints how many it took at the abort label of a restartable sequence. All must be whole.
#include <execinfo.h>
#include <signal.h>
#include <string.h>
#include <sys/rseq.h>
#include <sys/time.h>

#include "expect.h"

static void* outermost;
static volatile int samples, at_abort;

static void sample(int signal) {
  (void)signal;
  void* frames[64];
  const int depth = backtrace(frames, 64);
  EXPECT(depth > 3 && frames[depth - 1] == outermost);
  // Behind this handler and the signal's frame. The kernel wants the signature before the label.
  const uint32_t signature = RSEQ_SIG;
  at_abort += (uintptr_t)frames[2] % 4096 >= 4 && memcmp((char*)frames[2] - 4, &signature, 4) == 0;
  ++samples;
}

int main(void) {
  void* frames[64];
  outermost = frames[backtrace(frames, 64) - 1];
  const struct itimerval often = {{0, 150}, {0, 150}};
  EXPECT(signal(SIGALRM, sample) != SIG_ERR && setitimer(ITIMER_REAL, &often, NULL) == 0);
  uint64_t state = 1;
  while (samples < 4000) {
    static void* blocks[2000];
    const size_t size = random_size(&state, 12);
    for (size_t at = 0; at < 2000; at += 4) {
      blocks[at] = malloc(size);
      blocks[at + 1] = calloc(1, size);
      blocks[at + 2] = realloc(malloc(size), 3 * size);
      blocks[at + 3] = aligned_alloc(128, size);
    }
    for (size_t at = 0; at < 2000; ++at) free(blocks[at]);
  }
  signal(SIGALRM, SIG_IGN);
  printf("%d\n", at_abort);
}
