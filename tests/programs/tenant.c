// Does as its standard input says, one line at a time, and answers each with its pid.
//
//   hold COUNT SIZE   allocates and fills blocks, as far as they can be had
//   halve             frees every other block, on another thread
//   double SIZE       doubles a buffer up to SIZE as a vector does, then frees it
//   name TEXT         renames the process
//   fork              forks a child that exits, and waits for it
//   vanish            daemonizes, drops root, and closes all but standard input and output
//   retire            ends the main thread, and goes on in another
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kNobody = 65534 };

static void* blocks[1 << 20];
static size_t held;

static void hold(size_t count, size_t size) {
  for (; count > 0 && (blocks[held] = malloc(size)) != NULL; --count) {
    memset(blocks[held++], 1, size);
  }
}

static void* halve(void* unused) {
  for (size_t i = 0; i < held; i += 2) {
    free(blocks[i]);
    blocks[i] = NULL;
  }
  return unused;
}

static void double_up_to(size_t limit) {
  void* buffer = NULL;
  for (size_t size = 1; size <= limit; size *= 2) {
    void* larger = malloc(size);
    if (larger == NULL) exit(3);
    free(buffer);
    buffer = larger;
  }
  free(buffer);
}

static void* serve(void* retired) {
  if (retired != NULL) dprintf(STDOUT_FILENO, "%d\n", getpid());
  for (char line[64]; fgets(line, sizeof line, stdin) != NULL;) {
    size_t count = 0;
    size_t size = 0;
    pthread_t thread;
    line[strcspn(line, "\n")] = '\0';
    if (sscanf(line, "hold %zu %zu", &count, &size) == 2) {
      hold(count, size);
    } else if (strcmp(line, "halve") == 0) {
      if (pthread_create(&thread, NULL, halve, NULL) || pthread_join(thread, NULL)) exit(2);
    } else if (sscanf(line, "double %zu", &size) == 1) {
      double_up_to(size);
    } else if (strncmp(line, "name ", 5) == 0) {
      prctl(PR_SET_NAME, line + 5);
    } else if (strcmp(line, "fork") == 0) {
      if (fork() == 0) _exit(0);
      if (wait(NULL) < 0) exit(2);
    } else if (strcmp(line, "vanish") == 0) {
      if (daemon(0, 1) || setgid(kNobody) || setuid(kNobody) || close_range(2, ~0U, 0)) exit(2);
    } else if (strcmp(line, "retire") == 0 && pthread_create(&thread, NULL, serve, blocks) == 0) {
      pthread_exit(NULL);
    } else {
      exit(2);
    }
    dprintf(STDOUT_FILENO, "%d\n", getpid());
  }
  exit(0);
}

int main(void) { serve(NULL); }
