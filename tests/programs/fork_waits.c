// fork_waits CASE: threads wait in each of libc's ways while another forks, and must notice
// nothing.
#include <aio.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <threads.h>

#include "forking.h"

ssize_t __read_chk(int fd, void* buffer, size_t size, size_t room);
ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t room, int flags, void* from,
                       socklen_t* from_size);
int __poll_chk(struct pollfd* fds, nfds_t count, int ms, size_t room);
int __ppoll_chk(struct pollfd* fds, nfds_t count, const struct timespec* time, const sigset_t* mask,
                size_t room);

static int ms;  // of each wait that takes a time
static struct timespec span;
static sigset_t unblocked, unsent;
static int semaphores, empty_queue, full_queue;
static _Thread_local char byte;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static struct timespec* deadline(clockid_t clock) {
  static _Thread_local struct timespec time;
  clock_gettime(clock, &time);
  const long ns = time.tv_nsec + span.tv_nsec;
  time = (struct timespec){time.tv_sec + span.tv_sec + ns / 1000000000, ns % 1000000000};
  return &time;
}

static int timed(int fd) {
  const struct timeval time = {span.tv_sec, span.tv_nsec / 1000};
  EXPECT(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time) == 0);
  EXPECT(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &time, sizeof time) == 0);
  return fd;
}

// A socket that can be neither read nor written.
static int stuck(void) {
  static const char filler[4096];
  int ends[2];
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  while (send(ends[0], filler, sizeof filler, MSG_DONTWAIT) > 0) continue;
  return timed(ends[0]);
}

static int silent_pipe(void) {
  int ends[2];
  EXPECT(pipe(ends) == 0);
  return ends[0];
}

static int listener(void) {
  const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  EXPECT(bind(fd, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) == 0);
  EXPECT(listen(fd, 0) == 0);
  return timed(fd);
}

static int connect_to_full_backlog(void) {
  struct sockaddr address;
  socklen_t size = sizeof address;
  EXPECT(getsockname(listener(), &address, &size) == 0);
  EXPECT(connect(socket(AF_UNIX, SOCK_STREAM, 0), &address, size) == 0);
  return connect(timed(socket(AF_UNIX, SOCK_STREAM, 0)), &address, size);
}

static sem_t* semaphore(void) {
  static _Thread_local sem_t taken;
  EXPECT(sem_init(&taken, 0, 0) == 0);
  return &taken;
}

static int with_errno(int error) { return error == 0 ? 0 : (errno = error, -1); }

#define VECTOR (&(struct iovec){&byte, 1})
#define MESSAGE {.msg_iov = VECTOR, .msg_iovlen = 1}
#define EVENT (&(struct epoll_event){0})
#define TAKE (&(struct sembuf){.sem_op = -1})

// Each with the errno of its time-out: 0 if that is a success, and kEndless if it has none.
enum { kEndless = -1 };
#define WAITS(X)                                                                                \
  X(sleep, 0, sleep((ms + 999) / 1000) == 0 ? 0 : -1)                                           \
  X(usleep, 0, usleep(ms * 1000))                                                               \
  X(nanosleep, 0, nanosleep(&span, NULL))                                                       \
  X(clock_nanosleep, 0, with_errno(clock_nanosleep(CLOCK_BOOTTIME, 0, &span, NULL)))            \
  X(sleep_until, 0,                                                                             \
    with_errno(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, deadline(CLOCK_REALTIME), NULL))) \
  X(thrd_sleep, 0, with_errno(thrd_sleep(&span, NULL) == -1 ? EINTR : 0))                       \
  X(poll, 0, poll(NULL, 0, ms))                                                                 \
  X(poll_chk, 0, __poll_chk(NULL, 0, ms, 0))                                                    \
  X(ppoll, 0, ppoll(NULL, 0, &span, &unblocked))                                                \
  X(ppoll_chk, 0, __ppoll_chk(NULL, 0, &span, NULL, 0))                                         \
  X(select, 0, select(0, NULL, NULL, NULL, &(struct timeval){0, ms * 1000L}))                   \
  X(pselect, 0, pselect(0, NULL, NULL, NULL, &span, &unblocked))                                \
  X(epoll_wait, 0, epoll_wait(epoll_create1(0), EVENT, 1, ms))                                  \
  X(epoll_pwait, 0, epoll_pwait(epoll_create1(0), EVENT, 1, ms, &unblocked))                    \
  X(epoll_pwait2, 0, epoll_pwait2(epoll_create1(0), EVENT, 1, &span, NULL))                     \
  X(sigtimedwait, EAGAIN, sigtimedwait(&unsent, NULL, &span))                                   \
  X(sem_timedwait, ETIMEDOUT, sem_timedwait(semaphore(), deadline(CLOCK_REALTIME)))             \
  X(semtimedop, EAGAIN, semtimedop(semaphores, TAKE, 1, &span))                                 \
  X(read, EAGAIN, read(stuck(), &byte, 1))                                                      \
  X(read_chk, EAGAIN, __read_chk(stuck(), &byte, 1, 1))                                         \
  X(readv, EAGAIN, readv(stuck(), VECTOR, 1))                                                   \
  X(recv, EAGAIN, recv(stuck(), &byte, 1, 0))                                                   \
  X(recv_chk, EAGAIN, __recv_chk(stuck(), &byte, 1, 1, 0))                                      \
  X(recvfrom, EAGAIN, recvfrom(stuck(), &byte, 1, 0, NULL, NULL))                               \
  X(recvfrom_chk, EAGAIN, __recvfrom_chk(stuck(), &byte, 1, 1, 0, NULL, NULL))                  \
  X(recvmsg, EAGAIN, recvmsg(stuck(), &(struct msghdr)MESSAGE, 0))                              \
  X(recvmmsg, EAGAIN, recvmmsg(stuck(), &(struct mmsghdr){MESSAGE, 0}, 1, 0, NULL))             \
  X(write, EAGAIN, write(stuck(), &byte, 1))                                                    \
  X(writev, EAGAIN, writev(stuck(), VECTOR, 1))                                                 \
  X(send, EAGAIN, send(stuck(), &byte, 1, 0))                                                   \
  X(sendto, EAGAIN, sendto(stuck(), &byte, 1, 0, NULL, 0))                                      \
  X(sendmsg, EAGAIN, sendmsg(stuck(), &(struct msghdr)MESSAGE, 0))                              \
  X(sendmmsg, EAGAIN, sendmmsg(stuck(), &(struct mmsghdr){MESSAGE, 0}, 1, 0))                   \
  X(accept, EAGAIN, accept(listener(), NULL, NULL))                                             \
  X(accept4, EAGAIN, accept4(listener(), NULL, NULL, 0))                                        \
  X(connect, EAGAIN, connect_to_full_backlog())                                                 \
  X(pause, kEndless, pause())                                                                   \
  X(sigsuspend, kEndless, sigsuspend(&unblocked))                                               \
  X(sigwaitinfo, kEndless, sigwaitinfo(&unsent, NULL))                                          \
  X(sem_wait, kEndless, sem_wait(semaphore()))                                                  \
  X(semop, kEndless, semop(semaphores, TAKE, 1))                                                \
  X(msgrcv, kEndless, msgrcv(empty_queue, (long[2]){0}, 1, 0, 0))                               \
  X(msgsnd, kEndless, msgsnd(full_queue, (long[2]){1}, 8, 0))                                   \
  X(read_a_pipe, kEndless, read(silent_pipe(), &byte, 1))                                       \
  NOT_STATIC(X)

#ifdef STATIC
#define NOT_STATIC(X)
#else
static int suspend_for_aio(void) {
  struct aiocb* const request = calloc(1, sizeof *request);
  *request = (struct aiocb){.aio_fildes = silent_pipe(), .aio_buf = &byte, .aio_nbytes = 1};
  EXPECT(aio_read(request) == 0);
  return aio_suspend((const struct aiocb*[]){request}, 1, &span);
}
#define NOT_STATIC(X)                                                       \
  X(sem_clockwait, ETIMEDOUT,                                               \
    sem_clockwait(semaphore(), CLOCK_MONOTONIC, deadline(CLOCK_MONOTONIC))) \
  X(aio_suspend, EAGAIN, suspend_for_aio())
#endif

#define DEFINE(name, late, call) \
  static long in_##name(void) { return call; }
WAITS(DEFINE)

#define LIST(name, late, call) {#name, late, in_##name, 0, 0},
static struct Wait {
  const char* name;
  int late;
  long (*call)(void);
  pthread_t thread;
  _Atomic pid_t id;
} waits[] = {WAITS(LIST)};
enum { kWaits = sizeof waits / sizeof *waits };

static atomic_int running;
static atomic_bool signalled;

static void fork_once(void) {
  const pid_t child = fork();
  if (child == 0) _exit(0);
  EXPECT(outcome_of(child) == 0);
}

// A wait that began anew at each fork would never end.
static void fork_while_any_runs(void) {
  while (running > 0) fork_once();
}

static void complain(const struct Wait* wait, long result, int error) {
  fprintf(stderr, "%s gave %ld: %s\n", wait->name, result, strerror(error));
  _exit(1);
}

static void* time_out(void* argument) {
  const struct Wait* const wait = argument;
  const double start = seconds();
  const long result = wait->call();
  const int error = result == -1 ? errno : 0;
  // The kernel counts a socket's time in ticks.
  const double least = ms / 1e3 - (wait->late == EAGAIN ? 0.011 : 0);
  if (result > 0 || error != wait->late || seconds() - start < least) complain(wait, result, error);
  --running;
  return NULL;
}

static void set_time(int milliseconds) {
  ms = milliseconds;
  span = (struct timespec){ms / 1000, ms % 1000 * 1000000L};
}

static void deadlines(void) {
  set_time(400);
  for (struct Wait* wait = waits; wait < waits + kWaits; ++wait) {
    if (wait->late == kEndless) continue;
    ++running;
    EXPECT(pthread_create(&wait->thread, NULL, time_out, wait) == 0);
  }
  fork_while_any_runs();
}

static void* await_signal(void* argument) {
  struct Wait* const wait = argument;
  wait->id = gettid();
  const long result = wait->call();
  if (result != -1 || errno != EINTR || !signalled) complain(wait, result, errno);
  return NULL;
}

static bool is_asleep(pid_t id) {
  char text[512] = {0};
  sprintf(text, "/proc/self/task/%d/stat", id);
  const int fd = open(text, O_RDONLY);
  const bool asleep = fd >= 0 && read(fd, text, sizeof text - 1) > 0 && strstr(text, ") S ");
  close(fd);
  return asleep;
}

static void start_all_and_fork(void) {
  set_time(1000000);
  for (struct Wait* wait = waits; wait < waits + kWaits; ++wait) {
    EXPECT(pthread_create(&wait->thread, NULL, await_signal, wait) == 0);
    while (!is_asleep(wait->id)) usleep(1000);
  }
  for (int round = 0; round < 5; ++round) fork_once();
  usleep(100000);
  for (struct Wait* wait = waits; wait < waits + kWaits; ++wait) {
    while (!is_asleep(wait->id)) usleep(1000);
  }
}

static void do_nothing(int number) { (void)number; }

static int signal_all(void* process) {
  for (struct Wait* wait = waits; wait < waits + kWaits; ++wait) {
    EXPECT(tgkill(*(pid_t*)process, wait->id, SIGUSR1) == 0);
  }
  return 0;
}

static atomic_int* delivered;  // where a child can see it

static void note_delivery(int number) { *delivered = number; }

// With CLONE_VFORK the threads are held until the child has exited, however long it takes.
static int signal_all_and_stay(void* process) {
  return signal_all(process) + usleep(300000) + *delivered;
}

static void signals(bool during_a_hold) {
  static char stack[64 * KIB];
  delivered = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  EXPECT(delivered != MAP_FAILED);
  EXPECT(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_delivery}, NULL) == 0);
  start_all_and_fork();
  signalled = true;
  pid_t self = getpid();
  EXPECT(during_a_hold ? outcome_of(clone(signal_all_and_stay, stack + sizeof stack,
                                          CLONE_VFORK | SIGCHLD, &self)) == 0
                       : signal_all(&self) == 0);
  for (struct Wait* wait = waits; wait < waits + kWaits; ++wait) pthread_join(wait->thread, NULL);
}

static void signals_afterwards(void) { signals(false); }
static void signals_during_a_hold(void) { signals(true); }

static void cancellation(void) {
  start_all_and_fork();
  for (struct Wait* wait = waits; wait < waits + kWaits; ++wait) {
    EXPECT(pthread_cancel(wait->thread) == 0);
    if (wait->call == in_semop || wait->call == in_semtimedop) continue;  // no cancellation points
    void* result = NULL;
    EXPECT(pthread_join(wait->thread, &result) == 0 && result == PTHREAD_CANCELED);
  }
}

static void* wait_in_syscall(void* unused) {
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
  running = gettid();
  syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
  return unused;
}

static void cancelled_in_syscall(void) {
  pthread_t thread;
  void* result = NULL;
  EXPECT(pthread_create(&thread, NULL, wait_in_syscall, NULL) == 0);
  while (!is_asleep(running)) usleep(1000);
  EXPECT(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 &&
         result == PTHREAD_CANCELED);
}

// Every call moves far more than a socket holds, so the forks find it halfway.
enum { kBulk = 3 << 20, kSenders = 5, kReceivers = 3 };
static char* pattern;
static int channels[kSenders][2];

static void* send_bulk(void* which) {
  const int fd = channels[(size_t)which][0];
  struct iovec parts[] = {
      {pattern, 1}, {pattern + 1, 0}, {pattern + 1, MIB}, {pattern + 1 + MIB, kBulk - 1 - MIB}};
  const struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
  for (int round = 0; round < 20; ++round) {
    const size_t way = (size_t)which;
    EXPECT(kBulk == (way == 0   ? write(fd, pattern, kBulk)
                     : way == 1 ? writev(fd, parts, 4)
                     : way == 2 ? send(fd, pattern, kBulk, MSG_NOSIGNAL)
                     : way == 3 ? sendto(fd, pattern, kBulk, 0, NULL, 0)
                                : sendmsg(fd, &message, 0)));
  }
  return NULL;
}

static void* receive_bulk(void* which) {
  const int fd = channels[(size_t)which][1];
  char* const buffer = malloc(kBulk);
  struct iovec parts[] = {{buffer, MIB + 1}, {buffer + MIB + 1, kBulk - MIB - 1}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  for (int round = 0; round < 20; ++round) {
    const size_t way = (size_t)which % kReceivers;
    memset(buffer, 0, kBulk);
    EXPECT(kBulk == (way == 0   ? recv(fd, buffer, kBulk, MSG_WAITALL)
                     : way == 1 ? recvfrom(fd, buffer, kBulk, MSG_WAITALL, NULL, NULL)
                                : recvmsg(fd, &message, MSG_WAITALL)));
    EXPECT(memcmp(buffer, pattern, kBulk) == 0);
  }
  --running;
  return NULL;
}

static void long_transfers(void) {
  uint64_t random = 1;
  pattern = malloc(kBulk);
  for (size_t at = 0; at < kBulk; ++at) pattern[at] = (char)next_random(&random);
  running = kSenders;
  for (size_t index = 0; index < kSenders; ++index) {
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, channels[index]) == 0);
    start_thread(send_bulk, index);
    start_thread(receive_bulk, index);
  }
  fork_while_any_runs();
}

static void* poll_for_a_while(void* unused) {
  const int epoll = epoll_create1(0);
  for (const double until = seconds() + 0.5; seconds() < until;) {
    struct timespec time = {0, 20000000};
    EXPECT(nanosleep(&time, &time) == 0 && time.tv_nsec == 20000000);
    EXPECT(epoll_wait(epoll, EVENT, 1, 20) == 0);
  }
  --running;
  return unused;
}

// Neither the end of a child nor a signal that is ignored may wake the sleeper.
static void stray_signals(void) {
  EXPECT(signal(SIGHUP, SIG_IGN) != SIG_ERR && signal(SIGCHLD, do_nothing) != SIG_ERR);
  const pid_t self = getpid(), sender = fork();
  while (sender == 0 && kill(self, SIGHUP) == 0 && kill(self, SIGWINCH) == 0) usleep(200);
  if (sender == 0) _exit(0);
  running = 1;
  start_thread(poll_for_a_while, 0);
  fork_while_any_runs();
  EXPECT(kill(sender, SIGKILL) == 0);
}

static atomic_int ended;

static void note_end(int number, siginfo_t* info, void* context) {
  if (number == SIGCHLD && info->si_code == CLD_KILLED && context != NULL) ended = info->si_pid;
}

// A fork waits for a child that shares the memory. This one stays until the victim is dead.
static int kill_meanwhile(void* victim) {
  poll(NULL, 0, 20);
  kill(*(pid_t*)victim, SIGKILL);
  return poll(&(struct pollfd){syscall(SYS_pidfd_open, *(pid_t*)victim, 0), POLLIN, 0}, 1, -1) +
         poll(NULL, 0, 20);
}

static void earlier_children(void) {
  static char stack[64 * KIB];
  struct sigaction action = {.sa_sigaction = note_end, .sa_flags = SA_SIGINFO | SA_RESTART};
  EXPECT(sigaction(SIGCHLD, &action, NULL) == 0);
  running = 1;
  start_thread(poll_for_a_while, 0);
  while (running > 0) {
    pid_t victim = fork();
    if (victim == 0) _exit(sleep(120));
    EXPECT(victim > 0 && clone(kill_meanwhile, stack + sizeof stack, CLONE_VM | CLONE_SETTLS,
                               &victim, NULL, __builtin_thread_pointer(), NULL) > 0);
    const pid_t child = fork();
    if (child == 0) _exit(sleep(120));
    EXPECT(outcome_of(victim) == -SIGKILL && ended == victim);
    EXPECT(child > 0 && kill(child, SIGKILL) == 0 && outcome_of(child) == -SIGKILL);
  }
  EXPECT(sigaction(SIGCHLD, NULL, &action) == 0 && action.sa_sigaction == note_end);
}

static int signal_the_process(void* process) { return kill(*(pid_t*)process, SIGUSR1); }

static void* signal_during_holds(void* unused) {
  static char stack[64 * KIB];
  pid_t self = getpid();
  for (int round = 0; round < 10; ++round) {
    while (running != round || !is_asleep(self)) usleep(1000);
    EXPECT(outcome_of(
               clone(signal_the_process, stack + sizeof stack, CLONE_VFORK | SIGCHLD, &self)) == 0);
  }
  return unused;
}

// Linux gives it a signal that is sent to the process, though any thread would do.
static void first_thread(void) {
  EXPECT(signal(SIGUSR1, do_nothing) != SIG_ERR);
  for (int count = 0; count < 4; ++count) start_thread(idle, 0);
  start_thread(signal_during_holds, 0);
  for (; running < 10; ++running) EXPECT(sleep(10) != 0);
}

enum { kQueued = 8 };
static atomic_int next_in_queue;

static void expect_next(int number, siginfo_t* info, void* context) {
  EXPECT(number == SIGRTMIN && info->si_value.sival_int == next_in_queue++ && context != NULL);
}

static int queue_signals(void* process) {
  siginfo_t info = {.si_signo = SIGRTMIN, .si_code = SI_QUEUE};
  for (; info.si_value.sival_int < kQueued; ++info.si_value.sival_int) {
    EXPECT(syscall(SYS_rt_tgsigqueueinfo, *(pid_t*)process, running, SIGRTMIN, &info) == 0);
  }
  return 0;
}

static void* idle_by_name(void* unused) {
  running = gettid();
  return idle(unused);
}

// They come during a hold.
static void queued_in_order(void) {
  static char stack[64 * KIB];
  const struct sigaction action = {.sa_sigaction = expect_next, .sa_flags = SA_SIGINFO};
  EXPECT(sigaction(SIGRTMIN, &action, NULL) == 0);
  start_thread(idle_by_name, 0);
  while (!is_asleep(running)) usleep(1000);
  pid_t self = getpid();
  EXPECT(outcome_of(clone(queue_signals, stack + sizeof stack, CLONE_VFORK | SIGCHLD, &self)) == 0);
  while (next_in_queue < kQueued) usleep(1000);
}

static atomic_int handled;

static void count_signal(int number) { handled += number != 0; }

static void* poll_with_it_blocked(void* unused) {
  EXPECT(ppoll(NULL, 0, &(struct timespec){1, 0}, &unsent) == 0 && handled == 1);
  --running;
  return unused;
}

static void* receive_a_descriptor(void* fd) {
  char bytes[2], control[CMSG_SPACE(sizeof(int))];
  struct msghdr message = {NULL, 0, &(struct iovec){bytes, 2}, 1, control, sizeof control, 0};
  EXPECT(recvmsg((int)(size_t)fd, &message, MSG_WAITALL) == 2 && message.msg_controllen != 0);
  --running;
  return NULL;
}

static void masks_and_descriptors(void) {
  int ends[2];
  pthread_t poller;
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && write(ends[0], "a", 1) == 1);
  signal(SIGUSR2, count_signal);
  running = 2;
  start_thread(receive_a_descriptor, ends[1]);
  EXPECT(pthread_create(&poller, NULL, poll_with_it_blocked, NULL) == 0);
  usleep(300000);
  EXPECT(pthread_kill(poller, SIGUSR2) == 0);
  fork_once();
  union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
  } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), ends, sizeof(int));
  EXPECT(sendmsg(ends[0], &(struct msghdr){NULL, 0, VECTOR, 1, &control, sizeof control, 0}, 0) ==
         1);
  fork_while_any_runs();
}

static void* fork_for_good(void* unused) {
  for (;;) fork_once();
  return unused;
}

// glibc passes the call to every thread, and so into the middle of a fork.
static void changing_ids(void) {
  start_thread(fork_for_good, 0);
  for (const double until = seconds() + 1; seconds() < until;) EXPECT(setgid(getgid()) == 0);
}

// No signal of a hold may be left for the new program.
static void executing(void) {
  const int left = getenv("LEFT") ? atoi(getenv("LEFT")) : 40;
  char next[16];
  sprintf(next, "%d", left - 1);
  if (left == 0) return;
  EXPECT(setenv("LEFT", next, 1) == 0);
  start_thread(fork_for_good, 0);
  usleep(left * 100);
  EXPECT(execl("/proc/self/exe", "fork_waits", "executing", NULL) == 0);
}

// The kernel keeps these past the process, so the test gives it an IPC namespace of its own.
static void make_queues(void) {
  semaphores = semget(IPC_PRIVATE, 1, 0600);
  empty_queue = msgget(IPC_PRIVATE, 0600);
  full_queue = msgget(IPC_PRIVATE, 0600);
  EXPECT(semaphores >= 0 && empty_queue >= 0 && full_queue >= 0);
  while (msgsnd(full_queue, (long[2]){1}, 8, IPC_NOWAIT) == 0) continue;
}

int main(int argc, char** argv) {
  alarm(120);
  EXPECT(unshare(CLONE_NEWIPC) == 0);
  make_queues();
  sigemptyset(&unblocked);
  sigemptyset(&unsent);
  sigaddset(&unsent, SIGUSR2);
  const struct Case cases[] = {CASE(deadlines),
                               CASE(signals_afterwards),
                               CASE(signals_during_a_hold),
                               CASE(cancellation),
                               CASE(long_transfers),
                               CASE(stray_signals),
                               CASE(earlier_children),
                               CASE(first_thread),
                               CASE(queued_in_order),
                               CASE(cancelled_in_syscall),
                               CASE(masks_and_descriptors),
                               CASE(changing_ids),
                               CASE(executing),
                               {0}};
  _exit(run_case(cases, argc, argv));
}
