// Linked into the program itself, by -u hugeslab_anchor. Its references keep the shared library
// under --as-needed, which -u alone does not, and draw every replacement out of the static one,
// also where only other libraries allocate.
#include <hugeslab/hugeslab.h>
#include <malloc.h>

#include <new>

extern "C" {
struct HugeslabAnchor {
  decltype(&hugeslab_version) version = hugeslab_version;
  decltype(&malloc) allocate = malloc;
  decltype(&mallinfo2) describe = mallinfo2;
  void* (*create)(size_t) = operator new;
};
extern constinit const HugeslabAnchor hugeslab_anchor = {};
}
