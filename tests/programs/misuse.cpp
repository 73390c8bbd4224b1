// One misuse of the heap per case. Each prints the pointer that the diagnosis should name.
#include <malloc.h>
#include <unistd.h>

#include <new>

#include "cases.h"

extern "C" [[gnu::weak]] void free_sized(void* block, size_t size);
extern "C" [[gnu::weak]] void sdallocx(void* block, size_t size, int flags);

namespace {

// Volatile, so that the compiler sees no fault to warn of or to remove.
char* volatile block;
void* volatile result;

void show(void* pointer) {
  block = static_cast<char*>(pointer);
  dprintf(STDOUT_FILENO, "%p", pointer);
}

void show_freed(size_t size) {
  show(malloc(size));
  free(block);
}

// Pushes what was freed through the quarantine.
void churn() {
  static void* others[20000];
  for (void*& other : others) other = malloc(24);
  for (void* other : others) free(other);
}

void double_free() {
  show_freed(24);
  free(block);
}

void double_free_after_reuse() {
  show_freed(24);
  result = malloc(24);
  free(block);
}

void double_free_large() {
  show_freed(20 * MIB);
  free(block);
}

void double_free_unmapped() {
  show_freed(300 * MIB);
  free(block);
}

// The release library finds these when the blocks go back to their slabs.
void free_and_flush(size_t offset, int times) {
  result = malloc(24);  // keeps the slab in use
  show(malloc(24));
  while (times-- != 0) free(block + offset);
  result = malloc(64 * MIB);  // too much for the arena, so the caches are emptied
}
void double_free_cached() { free_and_flush(0, 2); }
void interior_cached() { free_and_flush(16, 1); }

void foreign_stack() {
  alignas(16) char local[64];
  show(local + 32);
  free(block);
}

void foreign_unmapped() {
  show(reinterpret_cast<void*>(0x10000));
  result = realloc(block, 100);
}

void interior() {
  show(malloc(100));
  free(block + 33);
}

void interior_large() {
  show(malloc(100 * MIB));
  free(block + MIB);
}

void overflow() {
  show(malloc(24));
  block[24] = '\0';
  free(block);
}

void overflow_aligned() {
  show(aligned_alloc(4096, 4096));
  block[4100] = 'x';
  result = realloc(block, 8192);
}

void overflow_after_shrinking() {
  show(realloc(malloc(5000), 4900));
  block[4900] = 'x';
  free(block);
}

void underflow() {
  show(malloc(24));
  block[-1] = 'x';
  free(block);
}

void write_after_free() {
  show_freed(24);
  block[5] = 'x';
  churn();
  _exit(0);
}

void write_after_free_until_exit() {
  show_freed(MIB);
  block[70000] = 'x';
}

void write_after_realloc() {
  show(malloc(24));
  result = realloc(block, 25);
  block[0] = 'x';
}

void realloc_after_free() {
  show_freed(24);
  result = realloc(block, 100);
}

void realloc_after_free_large() {
  show_freed(MIB);
  result = realloc(block, 100);
}

void wrong_sized_delete() {
  struct Base {
    long base;
  };
  struct Derived : Base {
    long more[2];
  };
  show(new Derived);
  delete reinterpret_cast<Base*>(block);
}

void wrong_free_sized() {
  show(malloc(24));
  free_sized(block, 25);
}

void wrong_sdallocx() {
  show(malloc(24));
  sdallocx(block, 100, 0);
}

}  // namespace

int main(int argc, char** argv) {
  const Case cases[] = {CASE(double_free),
                        CASE(double_free_after_reuse),
                        CASE(double_free_large),
                        CASE(double_free_unmapped),
                        CASE(double_free_cached),
                        CASE(interior_cached),
                        CASE(foreign_stack),
                        CASE(foreign_unmapped),
                        CASE(interior),
                        CASE(interior_large),
                        CASE(overflow),
                        CASE(overflow_aligned),
                        CASE(overflow_after_shrinking),
                        CASE(underflow),
                        CASE(write_after_free),
                        CASE(write_after_free_until_exit),
                        CASE(write_after_realloc),
                        CASE(realloc_after_free),
                        CASE(realloc_after_free_large),
                        CASE(wrong_sized_delete),
                        CASE(wrong_free_sized),
                        CASE(wrong_sdallocx),
                        {}};
  return run_case(cases, argc, argv);
}
