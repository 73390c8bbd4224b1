#include "os/rseq.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace hugeslab::os {

bool enable_rseq() {
#ifdef HUGESLAB_RSEQ
  return __rseq_size != 0 &&
         syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ, 0, 0) == 0;
#else
  return false;
#endif
}

bool rseq_fence() {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ, 0, 0) == 0;
}

#ifdef HUGESLAB_RSEQ
bool set_rseq_registered(bool registered) {
  char* const area = static_cast<char*>(__builtin_thread_pointer()) + __rseq_offset;
  // The kernel wants the length that glibc gave it: __rseq_size, but at least the original 32.
  return syscall(SYS_rseq, area, std::max(__rseq_size, 32U), registered ? 0 : RSEQ_FLAG_UNREGISTER,
                 RSEQ_SIG) == 0;
}
#endif

}  // namespace hugeslab::os
