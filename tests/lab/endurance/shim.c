/* Preloaded into Python, it steps the clock and delays files as the dials say. See dials.py. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { PROMPT, STALL, HIDE_FROM_RELAY, HIDE_FROM_JOBS };

static volatile struct {
    int64_t step_s, clock_reads, delay, since_s, delayed;
    char part[64];
} *dials;
static int is_relay;

#define REAL(name) static __typeof__(name) *real; if (!real) real = dlsym(RTLD_NEXT, #name)

__attribute__((constructor)) static void attach(int count, char **words) {
    const char *path = getenv("ENDURANCE_DIALS");
    if (!path || strncmp(program_invocation_short_name, "python", 6)) return;
    for (int i = 1; i < count; i++) is_relay |= !strcmp(words[i], "-c");
    int file = open(path, O_RDWR);
    void *shared = mmap(NULL, sizeof *dials, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared != MAP_FAILED) dials = shared;
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    REAL(clock_gettime);
    int status = real(clock, now);
    if (dials && clock == CLOCK_REALTIME) {
        now->tv_sec += dials->step_s;
        dials->clock_reads++;
    }
    return status;
}

/* Waits out a stall, and says whether a file that is to be read was written too lately to be seen. */
static int hidden(const char *path, int reading) {
    if (!dials || dials->delay == PROMPT || !strstr(path, (const char *)dials->part)) return 0;
    for (; dials->delay == STALL; usleep(50000)) dials->delayed++;
    struct stat found;
    if (!reading || dials->delay != (is_relay ? HIDE_FROM_RELAY : HIDE_FROM_JOBS)) return 0;
    if (fstatat(AT_FDCWD, path, &found, 0) || !S_ISREG(found.st_mode) || found.st_mtime < dials->since_s) return 0;
    dials->delayed++;
    errno = ENOENT;
    return 1;
}

int open64(const char *path, int flags, ...) {
    REAL(open64);
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return hidden(path, (flags & O_ACCMODE) == O_RDONLY) ? -1 : real(path, flags, mode);
}

int stat64(const char *path, struct stat64 *found) {
    REAL(stat64);
    return hidden(path, 1) ? -1 : real(path, found);
}

int lstat64(const char *path, struct stat64 *found) {
    REAL(lstat64);
    return hidden(path, 1) ? -1 : real(path, found);
}
