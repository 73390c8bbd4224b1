// A library to preload beside hugeslab. It allocates inside open() and read(), and in a constructor
// that runs first, EARLY_BYTES in all. The blocks are used again when the program ends.
#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>

#include "expect.h"

static char* kept[4096];
static size_t count;
static size_t wrapped_calls;

static void keep_one(void) {
  if (count == sizeof kept / sizeof *kept) return;
  char* const block = calloc(1, 1000);
  EXPECT(block != NULL && block[999] == 0);
  kept[count++] = memcpy(block, "kept", 5);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  ++wrapped_calls;
  keep_one();
  return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

ssize_t read(int fd, void* out, size_t bytes) {
  free(memalign(4096, bytes));
  return syscall(SYS_read, fd, out, bytes);
}

static __attribute__((constructor)) void first(void) {
  const char* const bytes = getenv("EARLY_BYTES");
  for (long left = bytes != NULL ? atol(bytes) : 0; left > 0; left -= 1000) keep_one();
}

static __attribute__((destructor)) void last(void) {
  EXPECT(wrapped_calls > 0);
  while (count > 0) {
    EXPECT(malloc_usable_size(kept[--count]) >= 1000);
    char* const block = realloc(kept[count], count % 2 == 0 ? 5000 : 5);
    EXPECT(block != NULL && strcmp(block, "kept") == 0);
    free(block);
  }
  puts("early blocks are good");
}
