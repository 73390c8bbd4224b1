// Stacks that are hard to unwind, and moments at which an unwinder may not take a lock.
#include <link.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "profiled.h"

SITE void leak(void) { kept(malloc(MIB)); }

SITE int compare(const void* left, const void* right) {
  leak();
  return left < right;
}

SITE void with_variable_frame(size_t size) {
  _Alignas(128) char aligned[2] = {0};
  char* volatile const variable = __builtin_alloca(size);
  qsort(aligned, 2, 1, compare);
  kept(variable);
}

SITE void on_signal(int number) {
  with_variable_frame(number * 100);
  EXPECT(number == SIGUSR1);
}

SITE void through_libc(void) {
  signal(SIGUSR1, on_signal);
  EXPECT(raise(SIGUSR1) == 0);
  pause_for_test();
}

SITE void coroutine(void) {
  // As a library of coroutines may leave it: its outermost return address leads nowhere.
  void* volatile* const frame = __builtin_frame_address(0);
  frame[1] = (void*)0xdead0000;
  leak();
  pause_for_test();
  _exit(0);
}

static void foreign_stack(void) {
  static _Alignas(4096) char stack[64 * KIB];
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  makecontext(&context, coroutine, 0);
  setcontext(&context);
}

SITE void* with_wide_frame(void* unused) {
  char* volatile const wide = __builtin_alloca(100 * KIB);
  with_variable_frame(10 * KIB);
  kept(wide);
  return unused;
}

static void in_thread(void) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, with_wide_frame, NULL) == 0);
  EXPECT(pthread_join(thread, NULL) == 0);
  pause_for_test();
}

// Functions whose unwind tables are wrong at their call.
#define LIAR(name, directive)                            \
  SITE void name(void) {                                 \
    __asm__ volatile(".cfi_remember_state\n" directive); \
    leak();                                              \
    __asm__ volatile(".cfi_restore_state");              \
  }
LIAR(frame_a_little_larger, ".cfi_adjust_cfa_offset 512")
LIAR(frame_a_page_larger, ".cfi_adjust_cfa_offset 4096")
LIAR(frame_far_larger, ".cfi_adjust_cfa_offset 0x800000")
LIAR(frame_beyond_any, ".cfi_adjust_cfa_offset 0x70000000")
LIAR(frame_misaligned, ".cfi_adjust_cfa_offset 3")
LIAR(frame_of_no_size, ".cfi_def_cfa_offset 0")
LIAR(frame_in_a_scratch_register, ".cfi_def_cfa 1, 16")
LIAR(frame_through_null, ".cfi_escape 0x0f, 2, 0x30, 0x06")
LIAR(expression_that_never_ends, ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff")
LIAR(expression_cut_short, ".cfi_escape 0x0f, 2, 0x77, 0xff")
LIAR(unknown_instruction, ".cfi_escape 0x2f, 1, 1")
LIAR(state_never_remembered, ".cfi_escape 0x0b, 0x0b, 0x0b")
LIAR(state_remembered_too_often, ".cfi_escape 0x0a, 0x0a, 0x0a, 0x0a, 0x0a, 0x0a")

static void lie(void) {
  frame_a_little_larger();
  frame_a_page_larger();
  frame_far_larger();
  frame_beyond_any();
  frame_misaligned();
  frame_of_no_size();
  frame_in_a_scratch_register();
  frame_through_null();
  expression_that_never_ends();
  expression_cut_short();
  unknown_instruction();
  state_never_remembered();
  state_remembered_too_often();
}

static void lie_in_handler(int number) {
  EXPECT(number == SIGUSR1);
  lie();
}

static void* lie_in_thread(void* unused) {
  lie();
  return unused;
}

// With nothing that can be read on either side.
static stack_t fenced_stack(void) {
  enum { kFence = 16 * MIB, kSize = 256 * KIB };
  char* const start = mmap(NULL, 2 * kFence + kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(mprotect(start + kFence, kSize, PROT_READ | PROT_WRITE) == 0);
  return (stack_t){.ss_sp = start + kFence, .ss_size = kSize};
}

// A library of coroutines leaves the tables of the function that switches stacks as they were.
static void wrong_tables(void) {
  lie();

  const stack_t stack = fenced_stack();
  static ucontext_t here, there;
  getcontext(&there);
  there.uc_stack = stack;
  there.uc_link = &here;
  makecontext(&there, lie, 0);
  EXPECT(swapcontext(&here, &there) == 0);

  const struct sigaction action = {.sa_handler = lie_in_handler, .sa_flags = SA_ONSTACK};
  EXPECT(sigaltstack(&stack, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
  EXPECT(raise(SIGUSR1) == 0);

  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, fenced_stack().ss_sp, stack.ss_size);
  EXPECT(pthread_create(&thread, &attributes, lie_in_thread, NULL) == 0);
  EXPECT(pthread_join(thread, NULL) == 0);
  pause_for_test();
}

static sem_t holding;

static int hold(struct dl_phdr_info* object, size_t size, void* unused) {
  (void)object, (void)size, (void)unused;
  sem_post(&holding);
  return pause();
}

static void* hold_loader_lock(void* unused) {
  dl_iterate_phdr(hold, unused);
  return NULL;
}

SITE void loader_is_locked(void) {
  pthread_t thread;
  sem_init(&holding, 0, 0);
  EXPECT(pthread_create(&thread, NULL, hold_loader_lock, NULL) == 0);
  sem_wait(&holding);
  leak();
  pause_for_test();
  _exit(0);
}

static int stop_at_once(void* context, void* unused) {
  (void)context, (void)unused;
  return 1;
}

static int find_tables(struct dl_phdr_info* object, size_t size, void* tables) {
  (void)size;
  for (size_t index = 0; index < object->dlpi_phnum; ++index) {
    if (object->dlpi_phdr[index].p_type != PT_GNU_EH_FRAME) continue;
    const int32_t* const head = (void*)(object->dlpi_addr + object->dlpi_phdr[index].p_vaddr);
    *(const void**)tables = (const char*)&head[1] + head[1];
  }
  return strstr(object->dlpi_name, "libc.so") != NULL;
}

// As a JIT does. libgcc then sorts the tables at its next walk, and allocates under its mutex.
SITE void registered_code(void) {
  void* const libgcc = kept(dlopen("libgcc_s.so.1", RTLD_NOW));
  void* tables = NULL;
  dl_iterate_phdr(find_tables, &tables);
  ((void (*)(void*))kept(dlsym(libgcc, "__register_frame")))(kept(tables));
  ((int (*)(int (*)(void*, void*), void*))kept(dlsym(libgcc, "_Unwind_Backtrace")))(stop_at_once,
                                                                                    NULL);
  leak();
  pause_for_test();
}

SITE void passing(void) { free(kept(malloc(MIB))); }

// Two builds of a plug-in that differ only in the size of a frame, in turn at one address.
SITE void reloaded(void) {
  typedef void Relay(void (*)(void));
  void* const first = kept(dlopen("./100.so", RTLD_NOW));
  Relay* const relay = kept(dlsym(first, "relay"));
  relay(passing);
  dlclose(first);
  EXPECT(dlsym(kept(dlopen("./60.so", RTLD_NOW)), "relay") == relay);
  relay(leak);
  pause_for_test();
}

int main(int argc, char** argv) {
  static const struct Case cases[] = {
      CASE(through_libc), CASE(foreign_stack), CASE(loader_is_locked), CASE(registered_code),
      CASE(reloaded),     CASE(in_thread),     CASE(wrong_tables),     {0}};
  alarm(300);  // ends a deadlock
  return run_case(cases, argc, argv);
}
