/* A stand-in for CUDA and HIP whose launches return at once. Their trouble comes with the next wait,
 * as on a GPU. If dumps are armed, it writes a copy of `fault.dump` or `hang.dump`. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { NOT_INITIALIZED = 3 };
static int is_started, pending, sticky;
static time_t busy_until;

static void path_in(const char *variable, char *path) {
  const char *pattern = getenv(variable);
  const char *mark = strstr(pattern, "%p");
  sprintf(path, "%.*s%d%s", (int)(mark - pattern), pattern, getpid(), mark + 2);
}

static void dump_and_abort(const char *dump) {
  char path[1024], command[2048];
  path_in("CUDA_COREDUMP_FILE", path);
  sprintf(command, "cp %s '%s'", dump, path);
  if (system(command)) perror(dump);
  abort();
}

static void *await_trigger(void *pipe) {
  char byte;
  if (read(open(pipe, O_RDONLY), &byte, 1) == 1) dump_and_abort("hang.dump");
  return NULL;
}

static void start(void) {
  static char pipe[1024];
  pthread_t thread;
  if (is_started) return;
  is_started = 1;
  if (!getenv("CUDA_ENABLE_USER_TRIGGERED_COREDUMP")) return;
  path_in("CUDA_COREDUMP_PIPE", pipe);
  mkfifo(pipe, 0600);
  pthread_create(&thread, NULL, await_trigger, pipe);
}

/* Starts a kernel that runs for so many seconds, and then ends with `code`. */
int launch(int code, int seconds) {
  start();
  if (code) pending = code;
  if (seconds) busy_until = time(NULL) + seconds;
  return sticky;
}

/* Ends the running kernel early. */
void release(void) { busy_until = 0; }

int cuCtxSynchronize(void) {
  if (!is_started) return NOT_INITIALIZED;
  while (time(NULL) < __atomic_load_n(&busy_until, __ATOMIC_SEQ_CST)) usleep(2000);
  sticky = pending;
  if (sticky && getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION")) {
    if (!getenv("QUIET")) fputs("coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_ILLEGAL_ADDRESS (14)\n", stderr);
    dump_and_abort("fault.dump");
  }
  return sticky;
}

int cuInit(unsigned flags) { start(); return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return is_started ? 0 : NOT_INITIALIZED; }
int cuCtxGetCurrent(void **context) { *context = NULL; return is_started ? 0 : NOT_INITIALIZED; }
int cuCtxSetCurrent(void *context) { return 0; }
/* Only the second device has a context, and the first must never get one. */
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { *is_active = device == 1; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { if (device != 1) abort(); *context = &sticky; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuGetErrorName(int code, const char **name) { *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; return 0; }

/* Any call starts HIP, which nothing but a test may do. */
int hsa_system_get_info(int attribute, void *value) { return is_started ? 0 : 0x100B; }
int hipGetDeviceCount(int *count) { if (!is_started) abort(); return cuDeviceGetCount(count); }
int hipDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { return cuDevicePrimaryCtxGetState(device, flags, is_active); }
int hipSetDevice(int device) { if (device != 1) abort(); return 0; }
int hipDeviceSynchronize(void) { return cuCtxSynchronize(); }
const char *hipGetErrorName(int code) { return "hipErrorIllegalAddress"; }
