// Calls that do nothing, in a shared library so that they are reached as malloc is.
#include "empty.h"

static _Alignas(64) char block[8 << 20];  // as large as any load asks for

void* empty_malloc(size_t size) {
  (void)size;
  return block;
}

void* empty_realloc(void* old, size_t size) {
  (void)size;
  return old;
}

void empty_free(void* old) { (void)old; }
