/* deny CALLS PROGRAM [ARG...] runs the program under a seccomp filter, as a container would.
   CALLS lists those that fail with EPERM, and each is tried once to be sure. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

#define CALL(name) {#name, SYS_##name}

static const struct {
    const char *name;
    int number;
} calls[] = {CALL(process_vm_readv), CALL(process_vm_writev), CALL(membarrier),
             CALL(pidfd_open),       CALL(unshare),           CALL(close_range)};

static void deny(int number) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {LENGTH(steps), steps};
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    CHECK(syscall(number, 0, 0, 0, 0, 0, 0) == -1 && errno == EPERM);
}

int main(int argc, char **argv) {
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    for (char *name = strtok(argv[1], ","); name; name = strtok(NULL, ",")) {
        int known = 0;
        while (known < LENGTH(calls) && strcmp(name, calls[known].name)) known++;
        CHECK(known < LENGTH(calls));
        deny(calls[known].number);
    }
    return execvp(argv[2], argv + 2);
}
