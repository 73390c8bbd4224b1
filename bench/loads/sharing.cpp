// Blocks that pass between processes. Prints the ns for each block, or for each burst.
//   sharing threads|processes|boost|bursts SECONDS
#include <hugeslab/hugeslab.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <boost/interprocess/managed_shared_memory.hpp>
#include <csignal>
#include <cstdio>

#include "burst.hpp"
#include "os/error.hpp"
#include "pipe.hpp"

namespace hugeslab::bench {
namespace {

namespace ipc = boost::interprocess;

struct ArenaCalls : PlainCalls {
  static inline hugeslab_arena* arena = nullptr;
  static void* allocate(size_t size) { return hugeslab_alloc(arena, size); }
};

struct BoostCalls {
  static constexpr bool kReal = true;
  static inline ipc::managed_shared_memory* segment = nullptr;
  static void* allocate(size_t size) { return segment->allocate(size, std::nothrow); }
  static void free(void* block) { segment->deallocate(block); }
};

void open_arena(const char* name) {
  char why[HUGESLAB_WHY_SIZE];
  ArenaCalls::arena = hugeslab_arena_open(name, why, sizeof why);
  if (ArenaCalls::arena == nullptr) fail(why);
}

// The load `producer`, with its ring where a child can see it.
template <class Calls>
auto& shared_pipe() {
  using Ring = Pipe<Calls, kSmall, 64, 4096>;
  void* const room =
      mmap(nullptr, sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) throw_errno("mapping the ring");
  return *new (room) Ring;
}

Result produce(auto& pipe, const Options& options) {
  pin(0);
  return on_one_thread(options, 1, [&] { return pipe.produce(); });
}

void consume(auto& pipe, const std::stop_token& stop) {
  pin(1);
  while (!stop.stop_requested()) pipe.consume(stop);
}

Result between_threads(const Options& options) {
  auto& pipe = shared_pipe<ArenaCalls>();
  const std::jthread consumer([&](const std::stop_token& stop) { consume(pipe, stop); });
  return produce(pipe, options);
}

template <class Calls>
Result between_processes(const Options& options) {
  auto& pipe = shared_pipe<Calls>();
  // The producer would wait for ever for a consumer that has died.
  std::signal(SIGCHLD, [](int) { _exit(1); });
  const pid_t consumer = fork();
  if (consumer < 0) throw_errno("fork");
  if (consumer == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    consume(pipe, std::stop_source().get_token());
  }
  Result result = produce(pipe, options);
  std::signal(SIGCHLD, SIG_DFL);
  kill(consumer, SIGKILL);
  waitpid(consumer, nullptr, 0);
  return result;
}

Result run(std::string_view load, const Options& options) {
  if (load == "boost") {
    const std::string name = "hugeslab-bench-" + std::to_string(getpid());
    ipc::managed_shared_memory segment(ipc::create_only, name.c_str(), 64 * MiB);
    ipc::shared_memory_object::remove(name.c_str());
    BoostCalls::segment = &segment;
    return between_processes<BoostCalls>(options);
  }
  open_arena(load == "threads" ? "private" : "shared");
  if (load == "threads") return between_threads(options);
  if (load == "processes") return between_processes<ArenaCalls>(options);
  if (load != "bursts") fail("the loads are threads, processes, boost and bursts");
  return in_bursts(
      options,
      [](void** blocks) {
        return hugeslab_alloc_batch(ArenaCalls::arena, kBurstBlock, blocks, kBurst) == kBurst;
      },
      [](void** blocks) { hugeslab_free_batch(blocks, kBurst); });
}

}  // namespace
}  // namespace hugeslab::bench

int main(int argc, char** argv) {
  using namespace hugeslab::bench;
  if (argc != 3) fail("usage: sharing LOAD SECONDS");
  try {
    use_cpus(2);
    print_time(run(argv[1], {.seconds = std::stod(argv[2])}));
  } catch (const std::exception& error) {
    fail(error.what());
  }
}
