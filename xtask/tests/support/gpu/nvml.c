/* A stand-in for NVML that tells what is in the folder `$CARD`, which `card.py` keeps.
 *
 *   DEVICE.PID   the bytes that a process holds on a device, and 1 if it is working
 *   devices      how many devices there are
 *   xid          an error of the first device, which is told once
 *   recovery     what the first device asks for
 *   stuck        no call returns
 *   samples      grows by a byte whenever a device's memory is asked for
 *
 * With `HOST_IDS`, each process has another id, as it has outside a container. */
#include <dirent.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { TIMEOUT = 10, MOST = 256 };
static const uint64_t TOTAL = 100ull << 30;

struct process { unsigned pid; uint64_t bytes; unsigned instances[2]; };
struct sample { unsigned pid; uint64_t time; unsigned percent, others[3]; };
struct field { unsigned id, scope; int64_t times[2]; unsigned type, status, value[2]; };
struct event { long device; uint64_t kind, xid; unsigned instances[2]; };
struct holder { unsigned pid; uint64_t bytes; int is_working; };

static unsigned number_in(const char *name) {
  unsigned number = 0;
  FILE *file = fopen(name, "r");
  if (file && fscanf(file, "%u", &number) != 1) number = 0;
  if (file) fclose(file);
  return number;
}

/* A device's handle is its index plus 1. */
static unsigned holders_of(long device, struct holder *holders) {
  unsigned count = 0;
  if (number_in("stuck")) sleep(120);
  DIR *folder = opendir(".");
  for (struct dirent *entry; count < MOST && (entry = readdir(folder));) {
    struct holder *holder = &holders[count];
    long index;
    if (sscanf(entry->d_name, "%ld.%u", &index, &holder->pid) != 2) continue;
    FILE *file = index + 1 == device && !kill(holder->pid, 0) ? fopen(entry->d_name, "r") : NULL;
    if (!file) continue;
    count += fscanf(file, "%lu %d", &holder->bytes, &holder->is_working) == 2;
    holder->pid += getenv("HOST_IDS") ? 5000000 : 0;
    fclose(file);
  }
  closedir(folder);
  return count;
}

int nvmlInit_v2(void) { return chdir(getenv("CARD")) ? 9 : 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = number_in("devices") ?: 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { *device = index + 1; return 0; }
int nvmlDeviceGetUUID(long device, char *uuid, unsigned size) { snprintf(uuid, size, "GPU-%08lx", device); return 0; }
int nvmlEventSetCreate(long *set) { *set = 1; return 0; }
int nvmlDeviceRegisterEvents(long device, uint64_t kinds, long set) { return 0; }

int nvmlEventSetWait_v2(long set, struct event *event, unsigned milliseconds) {
  *event = (struct event){.device = 1, .kind = 8, .xid = number_in("xid")};
  return event->xid && !unlink("xid") ? 0 : TIMEOUT;
}

int nvmlDeviceGetFieldValues(long device, int count, struct field *field) {
  field->value[0] = device == 1 && field->id == 230 ? number_in("recovery") : 0;
  return 0;
}

int nvmlDeviceGetUtilizationRates(long device, unsigned *rates) {
  struct holder holders[MOST];
  rates[0] = 0;
  for (unsigned left = holders_of(device, holders); left--;) rates[0] |= 100 * holders[left].is_working;
  return 0;
}

int nvmlDeviceGetMemoryInfo(long device, uint64_t *memory) {
  struct holder holders[MOST];
  uint64_t used = 0;
  for (unsigned left = holders_of(device, holders); left--;) used += holders[left].bytes;
  FILE *samples = fopen("samples", "a");
  if (samples) fputc('x', samples), fclose(samples);
  memory[0] = TOTAL;
  memory[1] = TOTAL - used;
  memory[2] = used;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, struct process *found) {
  struct holder holders[MOST];
  *count = holders_of(device, holders);
  for (unsigned at = 0; at < *count; at++) found[at] = (struct process){holders[at].pid, holders[at].bytes};
  return 0;
}

int nvmlDeviceGetProcessUtilization(long device, struct sample *found, unsigned *count, uint64_t since) {
  struct holder holders[MOST];
  *count = holders_of(device, holders);
  for (unsigned at = 0; at < *count; at++) found[at] = (struct sample){holders[at].pid, since, 100 * holders[at].is_working};
  return 0;
}
