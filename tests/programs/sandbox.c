// sandbox CALL PROGRAM...: runs the program with one system call failing, as seccomp profiles do.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "expect.h"

int main(int argc, char** argv) {
  const struct {
    const char* name;
    unsigned number;
  } calls[] = {{"rseq", SYS_rseq},
               {"membarrier", SYS_membarrier},
               {"mbind", SYS_mbind},
               {"set_mempolicy", SYS_set_mempolicy},
               {"prctl", SYS_prctl},
               {"sysinfo", SYS_sysinfo},
               {"ppoll", SYS_ppoll},
               {"timer_create", SYS_timer_create},
               {"pidfd_send_signal", SYS_pidfd_send_signal}};
  size_t call = 0;
  EXPECT(argc > 2);
  while (strcmp(calls[call].name, argv[1]) != 0) EXPECT(++call < sizeof calls / sizeof *calls);

  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[call].number, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
  EXPECT(execv(argv[2], argv + 2) == 0);
}
