// What any other architecture needs of os/arch.hpp.
#pragma once

#include <ucontext.h>

#include <cerrno>

namespace hugeslab::os::arch {

// Its registers are unknown, so every signal is taken to have ended a call.
struct InterruptedCall {
  static bool has_returned() { return true; }
  static long result() { return -EINTR; }

  static bool will_restart() { return false; }
  static long number() { return -1; }
  static long second_argument() { return 0; }
  static void end_with(long) {}

  ucontext_t& context;
};

}  // namespace hugeslab::os::arch
