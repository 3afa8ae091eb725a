#include "tally.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
    _Atomic uint64_t is_on;
    struct tally places[TALLY_PLACES];
} * table;
static _Thread_local uint64_t worker_bit;

__attribute__((constructor)) static void map_table(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", getenv("HBONED_TEST_TALLIES"), getpid());
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    if (ftruncate(fd, sizeof *table) != 0 ||
        (table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) ==
            MAP_FAILED)
        abort();
    close(fd);
}

int pthread_setname_np(pthread_t thread, const char *name)
{
    if (strncmp(name, "worker-", strlen("worker-")) == 0)
        worker_bit = UINT64_C(1) << strtol(name + strlen("worker-"), NULL, 10);
    return ((int (*)(pthread_t, const char *))dlsym(RTLD_NEXT, __func__))(thread, name);
}

static struct tally *find(uint64_t address)
{
    uint64_t first = address * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    for (uint64_t step = 0; step < TALLY_PLACES; step++) {
        struct tally *tally = &table->places[(first + step) % TALLY_PLACES];
        uint64_t found = tally->address;
        if (found == address ||
            (found == 0 && (atomic_compare_exchange_strong(&tally->address, &found, address) ||
                            found == address)))
            return tally;
    }
    abort();
}

struct tally *tally_use(uintptr_t address, int is_write, const void *code)
{
    if (!worker_bit || !table->is_on)
        return NULL;
    struct tally *tally = find(address);
    tally->users |= worker_bit;
    tally->uses++;
    if (is_write) {
        tally->writers |= worker_bit;
        tally->writes++;
    }
    if (is_write || !tally->code)
        tally->code = (uintptr_t)code;
    return tally;
}
