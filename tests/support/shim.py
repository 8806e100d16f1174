"""A preloaded library that counts the calls that change files, and strikes at a chosen one.

It follows a plan in shared memory, so a process can be armed from outside while it runs.
"""

import ctypes
import mmap
import os
import subprocess
from pathlib import Path

FAULTS = ["kill", "torn write", "full disk", "one error"]
SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KILL, TORN_WRITE, FULL_DISK, ONE_ERROR };
static struct { atomic_int armed, calls; int step, fault; char call[64], scope[4096]; } *plan;

__attribute__((constructor)) static void map_plan(void) {
    int file = open(getenv("SHIM_PLAN"), O_RDWR);
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static int strikes(const char *call, int fd, const char *path) {
    char link[32], target[PATH_MAX] = "";
    if (!plan || !plan->armed) return 0;
    if (!path || path[0] != '/') {
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (readlink(link, target, sizeof target - 1) < 0) return 0;
        path = target;
    }
    if (strncmp(path, plan->scope, strlen(plan->scope))) return 0;
    int step = ++plan->calls;
    if (step == plan->step) strcpy(plan->call, call);
    return step == plan->step || (step > plan->step && plan->fault == FULL_DISK);
}

static int fail(void) {
    if (plan->fault == KILL || plan->fault == TORN_WRITE) {
        kill(getpid(), SIGKILL);
        for (;;) pause();
    }
    errno = plan->fault == FULL_DISK ? ENOSPC : EIO;
    return -1;
}

#define WRAP(type, name, parameters, arguments, fd, path, tear) \
    type name parameters { \
        type (*real) parameters = dlsym(RTLD_NEXT, #name); \
        if (!strikes(#name, fd, path)) return real arguments; \
        if (plan->fault == TORN_WRITE && (tear)) real arguments; \
        return fail(); \
    }

WRAP(ssize_t, write, (int f, const void *b, size_t n), (f, b, n), f, NULL, n /= 2)
WRAP(ssize_t, pwrite, (int f, const void *b, size_t n, off_t o), (f, b, n, o), f, NULL, n /= 2)
WRAP(ssize_t, pwrite64, (int f, const void *b, size_t n, off64_t o), (f, b, n, o), f, NULL, n /= 2)
WRAP(int, fsync, (int f), (f), f, NULL, 0)
WRAP(int, fdatasync, (int f), (f), f, NULL, 0)
WRAP(int, ftruncate, (int f, off_t n), (f, n), f, NULL, 0)
WRAP(int, ftruncate64, (int f, off64_t n), (f, n), f, NULL, 0)
WRAP(int, mkdir, (const char *p, mode_t m), (p, m), -1, p, 0)
WRAP(int, rmdir, (const char *p), (p), -1, p, 0)
WRAP(int, unlink, (const char *p), (p), -1, p, 0)
WRAP(int, unlinkat, (int f, const char *p, int flags), (f, p, flags), f, p, 0)
WRAP(int, rename, (const char *p, const char *q), (p, q), -1, p, 0)
"""


def compiled(source, library):
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library, "-ldl"]
    subprocess.run(compiler, input=source, text=True, check=True)
    return library


def build(folder):
    """Compiles the library, and returns the environment of a process that it is to watch."""
    library, plan = compiled(SOURCE, folder / "shim.so"), folder / "plan"
    plan.write_bytes(bytes(ctypes.sizeof(Plan)))
    return {"LD_PRELOAD": str(library), "SHIM_PLAN": str(plan)}


class Plan(ctypes.Structure):
    """What every process with one environment from `build` follows."""

    _fields_ = (
        ("armed", ctypes.c_int),
        ("calls", ctypes.c_int),
        ("step", ctypes.c_int),
        ("fault", ctypes.c_int),
        ("call", ctypes.c_char * 64),
        ("scope", ctypes.c_char * 4096),
    )

    @classmethod
    def of(cls, env):
        with Path(env["SHIM_PLAN"]).open("r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    def arm(self, scope, step, fault):
        """Strikes at call number `step` on a path that starts with `scope`. Step 0 only counts."""
        self.scope, self.step, self.fault = os.fsencode(scope), step, FAULTS.index(fault)
        self.calls, self.call = 0, b""
        self.armed = True

    def disarm(self):
        """Returns the name of the call that was struck, or "" if none was."""
        self.armed = False
        call, self.call = self.call, b""
        return call.decode().removesuffix("64")
