// Wrappers for libhugeslab.a only.
#include "fork/handlers.hpp"

using Handler = void();

extern "C" {

[[gnu::visibility("hidden")]] extern void* __dso_handle;
int __register_atfork(Handler* prepare, Handler* parent, Handler* child, void* object);

// In a static program libc's __register_atfork takes the place of ours, so this has its job.
[[gnu::weak, gnu::visibility("default")]] int pthread_atfork(Handler* prepare, Handler* parent,
                                                             Handler* child) noexcept {
  hugeslab::fork::register_handlers();
  return __register_atfork(prepare, parent, child, __dso_handle);
}
}
