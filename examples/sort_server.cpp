// A thread-per-core io_uring server on loopback. It answers each line with its words in order.
//
//   HUGESLAB_CONFIG=hugeslab.toml ./sort_server 7000 &
//   echo pear fig apple | nc -N 127.0.0.1 7000
//
// Every buffer comes from the arena "packets", whose ranges each ring registers once. A request
// has a region, which is reset when its reply has left. Once it has started, the server takes no
// page fault and makes no memory system call.
#include <arpa/inet.h>
#include <liburing.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>
#include <hugeslab/hugeslab.hpp>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstring>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

const char hugeslab_default_arena[] = "heap";

namespace {

constexpr size_t kMaxLine = 16 * 1024;
constexpr unsigned kRingEntries = 256;

// For calls that return -errno.
int must(int result, const char* what) {
  if (result >= 0) return result;
  std::fprintf(stderr, "sort_server: %s: %s\n", what, std::strerror(-result));
  std::_Exit(EXIT_FAILURE);
}

int must_libc(int result, const char* what) { return must(result < 0 ? -errno : result, what); }

std::string_view sort_words(std::string_view line, hugeslab::Region& region) {
  auto* const reply = static_cast<char*>(region.allocate(line.size() + 1, 1));
  std::pmr::vector<std::string_view> words(&region);
  while (!line.empty()) {
    const size_t length = std::min(line.find_first_of(" \t\r"), line.size());
    if (length != 0) words.push_back(line.substr(0, length));
    line.remove_prefix(std::min(length + 1, line.size()));
  }
  std::sort(words.begin(), words.end());

  char* end = reply;
  for (const std::string_view word : words) {
    if (end != reply) *end++ = ' ';
    end = std::copy(word.begin(), word.end(), end);
  }
  *end++ = '\n';
  return {reply, static_cast<size_t>(end - reply)};
}

// It has one operation in flight: a write while there is a reply, and otherwise a read.
struct Connection {
  Connection(int socket, hugeslab::Arena packets)
      : socket(socket), input(static_cast<char*>(packets.allocate(kMaxLine))), request(packets) {}

  struct Free {
    void operator()(char* block) const { std::free(block); }
  };

  int socket;
  std::unique_ptr<char, Free> input;
  size_t received = 0;
  hugeslab::Region request;
  std::string_view reply;  // what is left to write
};

class Worker {
 public:
  Worker(int listener, hugeslab::Arena packets) : listener_(listener), packets_(packets) {
    must(io_uring_queue_init(kRingEntries, &ring_, 0), "io_uring_queue_init");
    std::vector<iovec> buffers;
    for (const hugeslab_range& range : packets.ranges()) {
      buffers.push_back({range.start, range.length});
    }
    must(io_uring_register_buffers(&ring_, buffers.data(), buffers.size()),
         "io_uring_register_buffers (each ring counts the arena against ulimit -l)");
  }

  [[noreturn]] void run() {
    accept();
    while (true) {
      if (const int result = io_uring_submit_and_wait(&ring_, 1); result != -EINTR) {
        must(result == -EBUSY ? 0 : result, "io_uring_submit_and_wait");
      }
      for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0;) {
        auto* const connection = static_cast<Connection*>(io_uring_cqe_get_data(done));
        const int result = done->res;
        io_uring_cqe_seen(&ring_, done);
        connection != nullptr ? transferred(connection, result) : accepted(result);
      }
    }
  }

 private:
  io_uring_sqe* next_entry() {
    if (io_uring_sq_space_left(&ring_) == 0) must(io_uring_submit(&ring_), "io_uring_submit");
    return io_uring_get_sqe(&ring_);
  }

  void accept() {
    io_uring_sqe* const entry = next_entry();
    io_uring_prep_accept(entry, listener_, nullptr, nullptr, 0);
    io_uring_sqe_set_data(entry, nullptr);
  }

  void accepted(int socket) {
    accept();
    if (socket < 0) return;
    try {
      advance(new Connection(socket, packets_));
    } catch (const std::bad_alloc&) {  // a full arena sheds load
      close(socket);
    }
  }

  void transferred(Connection* connection, int bytes) {
    if (bytes <= 0) return drop(connection);
    if (connection->reply.empty()) {
      connection->received += bytes;
    } else {
      connection->reply.remove_prefix(bytes);
      if (connection->reply.empty()) connection->request.reset();
    }
    advance(connection);
  }

  void advance(Connection* connection) {
    if (connection->reply.empty() && !answer(*connection)) return drop(connection);
    io_uring_sqe* const entry = next_entry();
    if (const std::string_view reply = connection->reply; !reply.empty()) {
      io_uring_prep_write_fixed(entry, connection->socket, reply.data(), reply.size(), 0,
                                packets_.range_of(reply.data()));
    } else {
      char* const room = connection->input.get() + connection->received;
      io_uring_prep_read_fixed(entry, connection->socket, room, kMaxLine - connection->received, 0,
                               packets_.range_of(room));
    }
    io_uring_sqe_set_data(entry, connection);
  }

  // Takes a line, if a whole one has come. False if it is too long, or the arena is full.
  static bool answer(Connection& connection) {
    char* const input = connection.input.get();
    const size_t length = std::string_view(input, connection.received).find('\n');
    if (length == std::string_view::npos) return connection.received < kMaxLine;
    try {
      connection.reply = sort_words({input, length}, connection.request);
    } catch (const std::bad_alloc&) {
      return false;
    }
    connection.received -= length + 1;
    std::memmove(input, input + length + 1, connection.received);
    return true;
  }

  static void drop(Connection* connection) {
    close(connection->socket);
    delete connection;
  }

  io_uring ring_ = {};
  int listener_;
  hugeslab::Arena packets_;
};

// Each core has its own socket on the one port. If that is 0, the first call picks it.
int listen_on(sockaddr_in& address) {
  const int listener = must_libc(socket(AF_INET, SOCK_STREAM, 0), "socket");
  const int on = 1;
  must_libc(setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on), "SO_REUSEPORT");
  must_libc(setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "TCP_NODELAY");
  socklen_t size = sizeof address;
  must_libc(bind(listener, reinterpret_cast<sockaddr*>(&address), size), "bind");
  must_libc(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  must_libc(listen(listener, SOMAXCONN), "listen");
  return listener;
}

void serve(int cpu, int listener, hugeslab::Arena packets, pthread_barrier_t* ready) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  must_libc(sched_setaffinity(0, sizeof only, &only), "sched_setaffinity");
  Worker worker(listener, packets);
  pthread_barrier_wait(ready);
  worker.run();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view text = argc == 2 ? argv[1] : "";
  uint16_t port = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), port);
  if (parsed.ec != std::errc() || parsed.ptr != text.end()) {
    std::fputs("usage: sort_server PORT   (0 for any free one)\n", stderr);
    return 2;
  }

  const auto packets = hugeslab::Arena::open("packets");
  hugeslab::verify();
  std::signal(SIGPIPE, SIG_IGN);

  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);

  cpu_set_t cpus;
  must_libc(sched_getaffinity(0, sizeof cpus, &cpus), "sched_getaffinity");
  static pthread_barrier_t ready;
  pthread_barrier_init(&ready, nullptr, CPU_COUNT(&cpus) + 1);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    std::thread(serve, cpu, listen_on(address), packets, &ready).detach();
  }
  pthread_barrier_wait(&ready);
  // The heap needs no warming up, but code and stacks do.
  if (mlockall(MCL_CURRENT) != 0) std::perror("sort_server: mlockall (raise ulimit -l)");
  std::printf("listening on 127.0.0.1:%d\n", ntohs(address.sin_port));
  std::fflush(stdout);
  while (true) pause();
} catch (const std::exception& error) {
  std::fprintf(stderr, "sort_server: %s\n", error.what());
  return EXIT_FAILURE;
}
