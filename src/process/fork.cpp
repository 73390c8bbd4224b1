#include "process/fork.hpp"

#include <pthread.h>

#include "process/arenas.hpp"

namespace hugeslab::process {

void guard_forks() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    for (Arena* arena : arenas()) arena->heap.recover_after_fork();
  });
}

}  // namespace hugeslab::process
