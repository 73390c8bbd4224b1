// preinit PROGRAM...: takes 2 MiB before libc has set `environ`, and then runs the program.
#include <spawn.h>

#include "forking.h"

enum { kBlocks = 2048, kBlockBytes = 1024 };

static char* blocks[kBlocks];

static void allocate_early(int argc, char** argv, char** variables) {
  (void)argc, (void)argv, (void)variables;
  EXPECT(environ == NULL);
  for (size_t i = 0; i < kBlocks; ++i) blocks[i] = memset(malloc(kBlockBytes), 7, kBlockBytes);
}
__attribute__((section(".preinit_array"),
               used)) static void (*const early)(int, char**, char**) = allocate_early;

int main(int argc, char** argv) {
  EXPECT(argc > 1);
  for (size_t i = 0; i < kBlocks; ++i) {
    EXPECT(is_all(blocks[i], kBlockBytes, 7));
    free(blocks[i]);
  }
  pid_t child = 0;
  EXPECT(posix_spawn(&child, argv[1], NULL, NULL, argv + 1, environ) == 0);
  return outcome_of(child);
}
