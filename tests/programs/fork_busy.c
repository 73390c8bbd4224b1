// fork_busy COUNT: forks that often, from two threads, while others allocate, open files, publish
// objects, sleep, start and exit, and serve an io_uring. Prints how many children saw no single
// moment. Any other harm is a failure.
#include <linux/io_uring.h>
#include <poll.h>
#include <pwd.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#include "forking.h"

enum { kWriters = 2, kSlots = 64, kTorn = 2 };

// Each writer counts up in three places in turn: a heap page, a global, and another heap page.
static struct Writer {
  _Atomic(uint64_t)* first;
  _Atomic(uint64_t) second;
  _Atomic(uint64_t)* third;
  _Atomic(struct Object*) slots[kSlots];
} writers[kWriters];

struct Object {
  size_t size;
  char data[];
};

// Under the lock, the list is as long as the global says.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct Link {
  struct Link* next;
}* list;
static size_t length;

static atomic_long forks_left;
static atomic_long torn;

static struct Object* make_object(uint64_t* random) {
  const size_t size = 1 + random_size(random, 15);
  struct Object* const object = malloc(sizeof *object + size);
  EXPECT(object);
  object->size = size;
  memset(object->data, (char)(size | 1), size);
  return object;
}

static bool is_whole(const struct Object* object) {
  return object->size > 1 && object->size <= 1 + 32 * KIB &&
         is_all(object->data, object->size, (char)(object->size | 1));
}

static void discard(struct Object* object) {
  if (!object) return;
  EXPECT(is_whole(object));
  memset(object->data, 0, object->size);
  free(object);
}

static void change_list(bool longer) {
  pthread_mutex_lock(&lock);
  struct Link* const head = list;
  if (longer && length < 100) {
    list = malloc(sizeof *list);
    EXPECT(list);
    list->next = head;
    ++length;
  } else if (head) {
    list = head->next;
    --length;
    free(head);
  }
  pthread_mutex_unlock(&lock);
}

static void* write_on(void* index) {
  struct Writer* const writer = &writers[(size_t)index];
  uint64_t random = (size_t)index;
  move_to_cpu((size_t)index);
  for (uint64_t count = 1;; ++count) {
    *writer->first = count;
    writer->second = count;
    *writer->third = count;
    discard(atomic_exchange(&writer->slots[count % kSlots], make_object(&random)));
    if (count % 16 == 0) change_list(next_random(&random) % 2);
  }
  return NULL;
}

// The kernel writes to the heap too, and glibc has locks there.
static void* use_files(void* unused) {
  for (;;) {
    char* const buffer = malloc(8 * KIB);
    FILE* const file = fopen("/dev/zero", "re");
    EXPECT(file);
    // A signal cuts this device's reads short.
    for (ssize_t left = 8 * KIB, got = 0; left > 0; left -= got) {
      EXPECT((got = read(fileno(file), buffer + 8 * KIB - left, left)) > 0);
    }
    EXPECT(fgetc(file) == 0);
    fclose(file);
    struct passwd entry, *found = NULL;
    EXPECT(getpwuid_r(0, &entry, buffer, 8 * KIB, &found) == 0 && found);
    free(buffer);
  }
  return unused;
}

static void* doze(void* unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  for (const int epoll = epoll_create1(0);;) {
    EXPECT(usleep(2000) == 0 && poll(NULL, 0, 2) == 0);
    EXPECT(epoll_wait(epoll, &(struct epoll_event){0}, 1, 2) == 0);
    // glibc makes this call on every thread, by the signal that also holds them.
    EXPECT(seteuid(geteuid()) == 0);
  }
  return unused;
}

// Each of these threads publishes objects, starts the next and exits.
static void* relay(void* count) {
  uint64_t random = (size_t)count;
  pthread_detach(pthread_self());
  for (size_t slot = 0; slot < 4; ++slot) {
    discard(atomic_exchange(&writers[1].slots[slot], make_object(&random)));
  }
  usleep(200);
  start_thread(relay, (size_t)count + 1);
  return NULL;
}

// The kernel adds a thread to the process, which takes no signal.
static void start_ring(void) {
  struct io_uring_params parameters = {.flags = IORING_SETUP_SQPOLL, .sq_thread_idle = 100};
  EXPECT(syscall(SYS_io_uring_setup, 4, &parameters) >= 0);
}

static void before_fork(void) {
  pthread_mutex_lock(&lock);
  free(malloc(100));
}

static void after_fork(void) {
  free(malloc(100));
  pthread_mutex_unlock(&lock);
}

static bool is_one_moment(void) {
  for (struct Writer* writer = writers; writer < writers + kWriters; ++writer) {
    const uint64_t first = *writer->first, second = writer->second, third = *writer->third;
    if (first < second || second < third || first > third + 1) return false;
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (writer->slots[slot] && !is_whole(writer->slots[slot])) return false;
    }
  }
  size_t links = 0;
  for (const struct Link* link = list; link; link = link->next) ++links;
  return links == length;
}

// New blocks must overlap neither each other nor the inherited ones.
static int live_as_child(uint64_t random) {
  const bool was_whole = is_one_moment();
  struct Object* objects[200];
  for (size_t index = 0; index < 200; ++index) objects[index] = make_object(&random);
  for (size_t index = 0; index < 200; ++index) discard(objects[index]);
  if (!was_whole) return kTorn;
  EXPECT(is_one_moment());
  for (size_t slot = 0; slot < kSlots; ++slot) discard(writers[0].slots[slot]);
  FILE* const file = fopen("/dev/null", "we");
  EXPECT(file && fputs("text", file) >= 0 && fclose(file) == 0);
  return 0;
}

static void* fork_on(void* unused) {
  for (long left; (left = forks_left--) > 0;) {
    const pid_t child = fork();
    if (child == 0) _exit(live_as_child(left));
    const int outcome = outcome_of(child);
    EXPECT(outcome == 0 || outcome == kTorn);
    torn += outcome == kTorn;
  }
  return unused;
}

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  forks_left = atol(argv[1]);
  EXPECT(pthread_atfork(before_fork, after_fork, after_fork) == 0);
  for (size_t index = 0; index < kWriters; ++index) {
    writers[index].first = calloc(1, 2 * MIB + 8);
    writers[index].third = writers[index].first + 2 * MIB / 8;
    start_thread(write_on, index);
  }
  start_thread(use_files, 0);
  start_thread(doze, 0);
  start_thread(relay, 0);
  start_ring();
  on_threads(2, fork_on);
  dprintf(STDOUT_FILENO, "%ld\n", (long)torn);
  _exit(0);
}
