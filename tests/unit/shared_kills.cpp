// Producers and consumers pass stamped blocks through the shared arena "ticks", while they are
// stopped, killed and restarted at random. Prints what the arena has lost by the end.
//   shared_kills KILLS
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

#include "../programs/expect.h"
#include "api/public.hpp"

namespace {

constexpr size_t kSlots = 2048;
constexpr size_t kWorkers = 4;
constexpr size_t kBatch = 4;
constexpr unsigned kAddressBits = 48;

// A slot has a block's address, and above that the low bits of its stamp. A second owner would
// have overwritten the stamp with its own.
using Slot = std::atomic<uint64_t>;

struct Root {
  Slot* slots;
  std::atomic<uint64_t> passed;
  std::array<std::atomic<pid_t>, kWorkers> running;
};

hugeslab_arena* arena;
Root* root;

void check_and_free(uint64_t entry) {
  if (entry == 0) return;
  auto* const block = reinterpret_cast<uint64_t*>(entry & ((uint64_t{1} << kAddressBits) - 1));
  const uint64_t stamp = block[1];
  EXPECT(stamp << kAddressBits >> kAddressBits == entry >> kAddressBits);
  EXPECT(block[0] <= 64 * KIB && block[block[0] - 1] == stamp);
  free(block);
}

void stamp_and_pass(void* room, size_t words, uint64_t& random) {
  EXPECT(room != nullptr);  // the arena never fills up
  auto* const block = static_cast<uint64_t*>(room);
  const uint64_t stamp = next_random(&random);
  block[0] = words;
  block[1] = block[words - 1] = stamp;
  const uint64_t entry = stamp << kAddressBits | reinterpret_cast<uintptr_t>(block);
  check_and_free(root->slots[next_random(&random) % kSlots].exchange(entry));
}

// Mostly tiny blocks, since the one in a victim's hands is lost by the program's own doing.
void produce(uint64_t& random) {
  const uint64_t kind = next_random(&random) % 1024;
  const size_t words = kind == 0 ? 40 * KIB : 2 + random_size(&random, kind < 64 ? 12 : 6);
  if (kind % 8 != 1) return stamp_and_pass(hugeslab_alloc(arena, words * 8), words, random);
  std::array<void*, kBatch> blocks{};
  hugeslab_alloc_batch(arena, words * 8, blocks.data(), kBatch);
  for (void* block : blocks) stamp_and_pass(block, words, random);
}

[[noreturn]] void work(size_t index) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  uint64_t random = getpid();
  root->running[index] = getpid();
  for (;;) {
    for (int step = 0; step < 256; ++step) {
      if (index % 2 == 0) produce(random);
      if (index % 2 == 1) check_and_free(root->slots[next_random(&random) % kSlots].exchange(0));
    }
    root->passed += 256;
    std::this_thread::yield();
  }
}

// A child that inherits the arena, or one that opens it itself.
pid_t start(size_t index, bool by_exec) {
  const pid_t child = fork();
  EXPECT(child >= 0);
  if (child != 0) return child;
  if (!by_exec) work(index);
  execl("/proc/self/exe", "shared_kills", "work", std::to_string(index).c_str(), nullptr);
  _exit(1);
}

void end(pid_t worker) {
  int status = 0;
  EXPECT(kill(worker, SIGKILL) == 0 && waitpid(worker, &status, 0) == worker);
  EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

// Returns how many of the victims had got to work. The others died as they joined.
size_t kill_at_random(size_t kills) {
  uint64_t random = getpid();
  std::array<pid_t, kWorkers> workers{};
  for (size_t index = 0; index < kWorkers; ++index) workers[index] = start(index, false);
  size_t at_work = 0;
  for (size_t done = 0; at_work < kills; ++done) {
    usleep(next_random(&random) % 500);
    const size_t index = next_random(&random) % kWorkers;
    at_work += root->running[index] == workers[index];
    if (int status = 0; done % 4 == 0) {
      EXPECT(kill(workers[index], SIGSTOP) == 0);
      EXPECT(waitpid(workers[index], &status, WUNTRACED) > 0 && WIFSTOPPED(status));
      for (int step = 0; step < 1024; ++step) produce(random);
    }
    end(workers[index]);
    workers[index] = start(index, done % 8 == 1);
  }
  for (const pid_t worker : workers) end(worker);
  return at_work;
}

// Takes every block that is left, so that one which is free twice shows.
size_t capacity() {
  constexpr size_t kSize = 1024;
  std::vector<size_t*> blocks;
  while (void* const block = hugeslab_alloc(arena, kSize)) {
    *blocks.emplace_back(static_cast<size_t*>(block)) = reinterpret_cast<size_t>(block) ^ 1;
  }
  std::ranges::sort(blocks);
  EXPECT(std::ranges::adjacent_find(blocks) == blocks.end());
  for (size_t* block : blocks) free(block);
  return blocks.size() * kSize;
}

}  // namespace

int main(int argc, char** argv) {
  arena = hugeslab_arena_open("ticks", nullptr, 0);
  EXPECT(arena != nullptr && argc >= 2);
  root = static_cast<Root*>(hugeslab_arena_root(arena));
  if (argc == 3) work(std::strtoul(argv[2], nullptr, 10));

  root->slots = new (hugeslab_alloc(arena, kSlots * sizeof(Slot))) Slot[kSlots]();
  const size_t before = capacity();
  const size_t kills = kill_at_random(std::strtoul(argv[1], nullptr, 10));
  for (Slot& slot : std::span(root->slots, kSlots)) check_and_free(slot.exchange(0));
  const size_t after = capacity();
  const std::string fault = hugeslab::api::arena_at(arena)->heap.validate();
  std::printf(R"({"kills": %zu, "steps": %zu, "before": %zu, "after": %zu, "fault": "%s"})"
              "\n",
              kills, root->passed.load(), before, after, fault.c_str());
}
