// asker BYTES [fork]: asks for one block, or has a child do so and passes on how that ended.
#include <sys/wait.h>

#include "expect.h"

__attribute__((noinline)) static int ask(const char* bytes) {
  return malloc(strtoul(bytes, NULL, 10)) != NULL ? 0 : 1;
}

int main(int argc, char** argv) {
  EXPECT(argc > 1);
  if (argc == 2 || fork() == 0) _exit(ask(argv[1]));
  int status = 0;
  EXPECT(wait(&status) > 0);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
