// A stand-in for a failing disk. It runs a program under a seccomp filter, which shows it every
// file call of every thread and child, whether made through libc or not.
//
// usage: disk FOLDER LOG QUIRKS FAULT STEP NTH PROGRAM [ARGUMENT...]
//
// Only calls on paths under FOLDER are logged or changed. The exit code is the program's, or 128
// plus the signal that ended it.
//
// A step is a call and the shape of its path, such as `rename registry/trust/#`: `#` stands for a
// digest or a random number, and `~` for a temporary name. FAULT starts at the NTH such step:
//
//   once       it fails with EIO
//   onwards    so does every later call
//   full       it writes half of its bytes, and whatever needs space then fails with ENOSPC
//   kill       SIGKILL comes before it
//   interrupt  SIGINT comes with it
//
// QUIRKS names what the file system is like throughout:
//
//   no-locks         flock fails with ENOLCK
//   no-flock         flock fails with ENOSYS
//   no-links         link fails with EPERM
//   plain-renames    renameat2's flags fail with EINVAL
//   busy             unlink and rmdir fail with EBUSY, as on NFS for a file that is open elsewhere
//   full-while=PATH  whatever needs space fails with ENOSPC for as long as PATH exists
//   stale=PATH       PATH seems absent until a rename onto it has lost, and for a while after
//
// A line of the log holds, between tabs: `ok`, `fault` or `quirk`; the step; the path; and for a
// rename, exchange or link, its source. The call is `futile` if it would change nothing.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NONE (-1)
#define STALE_LOOKUPS 5

// Which arguments hold the descriptor and the path, then those of the source, then the flags.
static const struct call {
    long number;
    const char *name;
    int fd, path, from_fd, from_path, flags;
} CALLS[] = {
#define ON_FD(number, name, fd) {SYS_##number, name, fd, NONE, NONE, NONE, NONE}
#define AT(number, name) {SYS_##number, name, 0, 1, NONE, NONE, NONE}
#define ON_PATH(number, name) {SYS_##number, name, NONE, 0, NONE, NONE, NONE}
    {SYS_openat, "open", 0, 1, NONE, NONE, 2},
    {SYS_renameat, "rename", 2, 3, 0, 1, NONE},
    {SYS_renameat2, "rename", 2, 3, 0, 1, 4},
    {SYS_linkat, "link", 2, 3, 0, 1, NONE},
    AT(openat2, "open"), AT(mkdirat, "mkdir"), AT(unlinkat, "unlink"), AT(statx, "stat"),
    AT(newfstatat, "stat"), AT(faccessat, "stat"), AT(faccessat2, "stat"), AT(readlinkat, "stat"),
    AT(fchmodat, "chmod"), AT(utimensat, "touch"), ON_FD(fchmod, "chmod", 0),
    ON_FD(fstat, "stat", 0), ON_FD(lseek, "seek", 0), ON_FD(getdents64, "list", 0),
    ON_FD(read, "read", 0), ON_FD(pread64, "read", 0), ON_FD(readv, "read", 0),
    ON_FD(preadv2, "read", 0), ON_FD(sendfile, "read", 1), ON_FD(write, "write", 0),
    ON_FD(pwrite64, "write", 0), ON_FD(writev, "write", 0), ON_FD(ftruncate, "write", 0),
    ON_FD(copy_file_range, "write", 2), ON_FD(fsync, "sync", 0), ON_FD(fdatasync, "sync", 0),
    ON_FD(syncfs, "syncfs", 0), ON_FD(flock, "lock", 0),
#ifdef SYS_open
    {SYS_open, "open", NONE, 0, NONE, NONE, 1},
    {SYS_rename, "rename", NONE, 1, NONE, 0, NONE},
    {SYS_link, "link", NONE, 1, NONE, 0, NONE},
    ON_PATH(mkdir, "mkdir"), ON_PATH(unlink, "unlink"), ON_PATH(rmdir, "unlink"),
    ON_PATH(stat, "stat"), ON_PATH(lstat, "stat"), ON_PATH(access, "stat"),
    ON_PATH(readlink, "stat"), ON_PATH(chmod, "chmod"),
#endif
};
#define CALL_COUNT (sizeof CALLS / sizeof *CALLS)

static char folder[PATH_MAX];
static const char *quirks, *fault, *faulty_step;
static int log_file, listener, steps_left;
static volatile pid_t program;
static sem_t listening;

static bool is(const char *a, const char *b) { return strcmp(a, b) == 0; }
static bool starts(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static void give_up(const char *what) {
    perror(what);
    _exit(125);
}

// The filter binds only this thread and what it starts.
static void *run_program(void *arguments) {
    struct sock_filter code[2 * CALL_COUNT + 2], *next = code;
    *next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
    for (size_t i = 0; i < CALL_COUNT; i++) {
        *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALLS[i].number, 0, 1);
        *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    }
    *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {next - code, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    if (listener < 0) give_up("seccomp");
    sem_post(&listening);

    pid_t child = vfork();
    if (child == 0) {
        program = getpid();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        // Whatever started the tests may ignore it, as a shell does for a job in the background.
        signal(SIGINT, SIG_DFL);
        execv(*(char **)arguments, arguments);
        give_up("exec");
    }
    int status;
    if (waitpid(child, &status, 0) < 0) give_up("waitpid");
    _exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

static ssize_t read_memory(pid_t thread, __u64 address, char *into, size_t size) {
    char name[64];
    snprintf(name, sizeof name, "/proc/%d/mem", thread);
    int memory = open(name, O_RDONLY);
    ssize_t length = pread(memory, into, size, address);
    close(memory);
    return length;
}

// The path that a descriptor and a name mean, without `.` or `..`. False if it is not ours.
static bool resolve(const struct seccomp_notif *asked, int fd, int name, char *path) {
    char link[64], whole[2 * PATH_MAX] = "", typed[PATH_MAX] = "";
    __u64 address = name == NONE ? 0 : asked->data.args[name];
    if (address && read_memory(asked->pid, address, typed, sizeof typed - 1) < 0) return false;
    if (*typed != '/') {
        int base = fd == NONE ? AT_FDCWD : (int)asked->data.args[fd];
        if (base == AT_FDCWD) snprintf(link, sizeof link, "/proc/%d/cwd", asked->pid);
        else snprintf(link, sizeof link, "/proc/%d/fd/%d", asked->pid, base);
        if (readlink(link, whole, PATH_MAX - 1) < 0 || *whole != '/') return false;
    }
    strcat(strcat(whole, "/"), typed);
    *path = 0;
    for (char *part = strtok(whole, "/"); part; part = strtok(NULL, "/")) {
        if (is(part, "..") && *path) *strrchr(path, '/') = 0;
        else if (!is(part, ".")) strcat(strcat(path, "/"), part);
    }
    size_t length = strlen(folder);
    if (!starts(path, folder) || (path[length] && path[length] != '/')) return false;
    if (!path[length]) strcpy(path, ".");
    else memmove(path, path + length + 1, strlen(path + length));
    return true;
}

static void describe_step(char *step, const char *name, const char *path) {
    char parts[2 * PATH_MAX];
    const char *separator = " ";
    strcpy(step, name);
    for (char *part = strtok(strcpy(parts, path), "/"); part; part = strtok(NULL, "/")) {
        bool is_temporary = starts(part, ".kpm-tmp-") || starts(part, ".tmp") || *part == '#';
        size_t digits = strspn(part, "0123456789abcdef");
        bool is_digest = digits == 64 || (digits == 16 && !part[digits]);
        strcat(strcat(step, separator), is_temporary ? "~" : is_digest ? "#" : part);
        separator = "/";
    }
}

static bool exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

static const char *name_of(const struct call *call, int flags, const char *path, const char *from) {
    const char *name = call->name;
    if (is(name, "open") && ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE)) return "create";
    if (is(name, "rename") && (flags & RENAME_EXCHANGE)) return "exchange";
    bool needs_room = is(name, "mkdir") || is(name, "link") || (is(name, "rename") && flags);
    bool is_futile = (needs_room && exists(path)) || (*from && !exists(from)) ||
                     (is(name, "unlink") && !exists(path));
    return is_futile ? "futile" : name;
}

static int error_of_quirk(const struct call *call, int flags, const char *path) {
    static int lookups_since_losing = -1;
    const char *name = call->name, *stale = strstr(quirks, "stale=");
    if (is(name, "lock")) return strstr(quirks, "no-locks") ? ENOLCK : strstr(quirks, "no-flock") ? ENOSYS : 0;
    if (is(name, "link") && strstr(quirks, "no-links")) return EPERM;
    if (is(name, "rename") && flags && strstr(quirks, "plain-renames")) return EINVAL;
    if (is(name, "unlink") && strstr(quirks, "busy")) return EBUSY;
    if (!stale || !is(stale + strlen("stale="), path)) return 0;
    if (is(name, "rename") || is(name, "link")) {
        if (lookups_since_losing < 0) lookups_since_losing = 0;
        return 0;
    }
    return lookups_since_losing < 0 || lookups_since_losing++ < STALE_LOOKUPS ? ENOENT : 0;
}

// The program's own offset stays behind, which is sound as no later write succeeds.
static __s64 write_half(const struct seccomp_notif *asked) {
    char name[64], bytes[4096];
    size_t half = asked->data.args[2] / 2;
    ssize_t length = read_memory(asked->pid, asked->data.args[1], bytes, half < sizeof bytes ? half : sizeof bytes);
    snprintf(name, sizeof name, "/proc/%d/fd/%d", asked->pid, (int)asked->data.args[0]);
    int file = open(name, O_WRONLY | O_APPEND);
    ssize_t written = length > 0 ? write(file, bytes, length) : 0;
    close(file);
    return written;
}

static void answer(const struct seccomp_notif *asked, struct seccomp_notif_resp *reply) {
    static bool has_begun;
    static char path[2 * PATH_MAX], from[2 * PATH_MAX], step[2 * PATH_MAX];
    const struct call *call = CALLS;
    while (call->number != asked->data.nr) call++;
    if (call->number == SYS_write && asked->data.args[0] == STDOUT_FILENO) dprintf(log_file, "ok\tprint\t\t\n");
    if (!resolve(asked, call->fd, call->path, path)) return;
    if (call->from_path == NONE || !resolve(asked, call->from_fd, call->from_path, from)) *from = 0;
    int flags = call->flags == NONE ? 0 : asked->data.args[call->flags];
    if (is(call->name, "open") && (flags & O_TMPFILE) == O_TMPFILE) strcat(path, "/#nameless");
    const char *name = name_of(call, flags, path, from);
    describe_step(step, name, path);

    bool begins = is(step, faulty_step) && --steps_left == 0;
    bool needs_space = is(name, "write") || is(name, "create") || is(name, "mkdir");
    has_begun |= begins;
    int error = 0;
    if ((begins && is(fault, "once")) || (has_begun && (is(fault, "onwards") || is(fault, "kill")))) error = EIO;
    if (has_begun && is(fault, "full") && needs_space) error = ENOSPC;
    const char *full_while = strstr(quirks, "full-while=");
    if (full_while && needs_space && exists(full_while + strlen("full-while="))) error = ENOSPC;
    const char *outcome = error ? "fault" : "ok";
    if (!error && (error = error_of_quirk(call, flags, path))) outcome = "quirk";
    if (begins && is(fault, "interrupt")) dprintf(log_file, "fault\tsignal\t\t\n");
    dprintf(log_file, "%s\t%s\t%s\t%s\n", outcome, step, path, from);

    if (begins && is(fault, "kill")) kill(program, SIGKILL);
    if (begins && is(fault, "interrupt")) kill(program, SIGINT);
    if (!error) return;
    reply->flags = 0;
    if (begins && error == ENOSPC && call->number == SYS_write) reply->val = write_half(asked);
    if (reply->val <= 0) reply->error = -error;
}

int main(int count, char **arguments) {
    if (count < 8 || !realpath(arguments[1], folder)) give_up("usage");
    log_file = open(arguments[2], O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log_file < 0) give_up("log");
    quirks = arguments[3], fault = arguments[4], faulty_step = arguments[5];
    steps_left = atoi(arguments[6]);

    pthread_t runner;
    sem_init(&listening, 0, 0);
    pthread_create(&runner, NULL, run_program, arguments + 7);
    sem_wait(&listening);
    // SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP, where the kernel has it: both sides stay on one core.
    ioctl(listener, _IOW('!', 4, __u64), 1);
    for (bool has_moved = false;;) {
        struct seccomp_notif asked = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &asked) < 0) continue;
        // By its first call the program has a current folder of its own.
        if (!has_moved && chdir(folder) < 0) give_up("chdir");
        has_moved = true;
        struct seccomp_notif_resp reply = {.id = asked.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        answer(&asked, &reply);
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
}
