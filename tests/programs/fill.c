// fill SIZE...: for each size in turn, a new thread on the next core allocates until ENOMEM,
// prints the bytes that it got, and frees them.
#include <errno.h>

#include "expect.h"

static size_t size;
static size_t core;

static void* fill(void* unused) {
  move_to_cpu(core);
  void* chain = NULL;
  size_t bytes = 0;
  errno = 0;
  for (void** block; (block = malloc(size)) != NULL; bytes += size) {
    EXPECT(errno == 0);
    *block = chain;
    chain = block;
  }
  EXPECT(errno == ENOMEM);
  while (chain != NULL) {
    void* const next = *(void**)chain;
    free(chain);
    chain = next;
  }
  printf("%zu\n", bytes);
  return unused;
}

int main(int argc, char** argv) {
  for (core = 0; core + 1 < (size_t)argc; ++core) {
    size = strtoul(argv[core + 1], NULL, 10);
    on_threads(1, fill);
  }
}
