// vfork children allocate, from another CPU, while a thread uses their parent's front.
#include <stdatomic.h>
#include <sys/rseq.h>
#include <sys/wait.h>

#include "expect.h"

static atomic_bool done;

static void churn(size_t stamp) {
  for (int step = 0; step < 20000; ++step) {
    volatile size_t* const block = malloc(64);
    *block = stamp;
    for (int look = 0; look < 8; ++look) EXPECT(*block == stamp);
    free((void*)block);
  }
}

static int registered_cpu(void) {
  return (int)((volatile struct rseq*)((char*)__builtin_thread_pointer() + __rseq_offset))->cpu_id;
}

static void* work(void* index) {
  move_to_cpu(0);
  while (index != NULL && !done) churn(1);
  for (int round = 0; index == NULL && round < 20; ++round) {
    const pid_t child = vfork();
    if (child == 0) {
      move_to_cpu(1);
      churn(2);
      _exit(0);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    EXPECT(registered_cpu() == 0);
  }
  done = 1;
  return NULL;
}

int main(void) {
  on_threads(2, work);
  puts("done");
}
