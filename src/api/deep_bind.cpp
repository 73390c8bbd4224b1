// A plug-in that is loaded with RTLD_DEEPBIND, as PHP's are, looks in its own libraries before the
// program's. It would find glibc's free, and pass it our blocks. So before the first such dlopen,
// glibc's symbols for the allocator are pointed at the functions that the program uses. The flag
// keeps its effect on every other name.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <span>

#include "api/in_force.hpp"
#include "api/loaded_object.hpp"
#include "os/find_object.hpp"
#include "os/log.hpp"
#include "os/memory.hpp"
#include "os/next.hpp"

// Only libc.a has it.
extern "C" [[gnu::weak]] void* __dlopen(const char* file, int flags, void* caller);

using namespace hugeslab;

namespace {

constexpr const char* kNames[] = {
    "malloc", "free", "calloc", "realloc", "reallocarray", "free_sized", "free_aligned_sized",
    "cfree", "aligned_alloc", "posix_memalign", "memalign", "valloc", "pvalloc",
    "malloc_usable_size", "mallinfo", "mallinfo2", "malloc_info", "malloc_stats", "malloc_trim",
    "mallopt", "__libc_malloc", "__libc_free", "__libc_calloc", "__libc_realloc", "__libc_memalign",
    "__libc_valloc", "__libc_pvalloc", "__libc_mallinfo", "__libc_mallopt",
    // glibc's would have the wrong effect on the heap.
    "madvise", "clone", "vfork"};

// How the loader has mapped that address. On arm64, tables share a segment with code.
int protection_of(uintptr_t address) {
  return dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* wanted) {
        const uintptr_t offset = *static_cast<uintptr_t*>(wanted) - object->dlpi_addr;
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
          return PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                 ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
        }
        return 0;
      },
      &address);
}

bool overwrite(const ElfW(Addr) & field, uintptr_t value) {
  const auto address = reinterpret_cast<uintptr_t>(&field);
  void* const page = reinterpret_cast<void*>(round_down(address, os::page_size()));
  const int protection = protection_of(address);
  if (mprotect(page, 1, protection | PROT_WRITE) != 0) return false;
  std::atomic_ref(const_cast<ElfW(Addr)&>(field)).store(value);  // others may be looking it up
  return mprotect(page, 1, protection) == 0;
}

void redirect_glibc() {
  if (&_dl_find_object == nullptr) {
    return os::log(
        "before glibc 2.35, plug-ins that are loaded with RTLD_DEEPBIND must not free the "
        "program's blocks. Link libhugeslab.so instead of the archive.");
  }
  const auto glibc = api::LoadedObject::defining("gnu_get_libc_version");
  if (!glibc || api::malloc_is_foreign()) return;
  for (const char* const name : kNames) {
    const ElfW(Sym)* const symbol = glibc->symbol(name);
    if (symbol == nullptr) continue;
    const auto function = reinterpret_cast<uintptr_t>(dlsym(RTLD_DEFAULT, name));
    if (!overwrite(symbol->st_value, function - glibc->base())) {
      return os::log(
          "can't give this malloc to plug-ins that are loaded with RTLD_DEEPBIND (mprotect: %m), "
          "so they must not free the program's blocks. Turn MemoryDenyWriteExecute off.");
    }
  }
}

using Open = void*(const char*, int);
constinit os::Next<Open> next_dlopen("dlopen");

[[gnu::noinline]] Open* prepare_dlopen(int flags) noexcept {
  // In a static program ours has taken the place of libc's, and plug-ins get a libc of their own.
  if (__dlopen != nullptr)
    return [](const char* file, int how) { return __dlopen(file, how, nullptr); };
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if ((flags & RTLD_DEEPBIND) != 0) pthread_once(&once, redirect_glibc);
  return next_dlopen.get();
}

}  // namespace

// glibc finds the caller's RUNPATH and namespace by the return address, so this must end in a jump,
// whatever the build's flags. Clang can't make one in a function that is noexcept, as dlopen is.
extern "C" {

#if __has_cpp_attribute(clang::musttail)
void* hugeslab_dlopen(const char* file, int flags) {
  [[clang::musttail]] return prepare_dlopen(flags)(file, flags);
}
#else
[[gnu::optimize("O2", "optimize-sibling-calls")]] void* hugeslab_dlopen(const char* file,
                                                                        int flags) {
  return prepare_dlopen(flags)(file, flags);
}
#endif

HUGESLAB_EXPORT [[gnu::weak, gnu::alias("hugeslab_dlopen")]] void* dlopen(const char* file,
                                                                          int flags) noexcept;

}  // extern "C"
