// The function that a wrapper of one of libc's passes its calls on to.
#pragma once

#include <dlfcn.h>

#include <atomic>

namespace hugeslab::os {

template <class Function>
class Next {
 public:
  // The stand-in serves until look_up(), and in a static program. Without one, the first call
  // looks the function up.
  constexpr explicit Next(const char* name, Function* stand_in = nullptr)
      : name_(name), function_(stand_in) {}

  // For a constructor: dlsym() allocates and locks, so a signal handler or malloc can't call it.
  void look_up() {
    if (void* const found = dlsym(RTLD_NEXT, name_)) {
      function_ = reinterpret_cast<Function*>(found);
    } else {
      dlerror();  // the error is not the program's
    }
  }

  Function* get() {
    if (function_ == nullptr) look_up();
    return function_;
  }

 private:
  const char* name_;
  std::atomic<Function*> function_;
};

template <class... Functions>
void look_up(Next<Functions>&... each) {
  (each.look_up(), ...);
}

}  // namespace hugeslab::os
