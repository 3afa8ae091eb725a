/* A table of the locks or cache lines that workers use, in a file that sharing.py reads and clears.
 * Each process makes its own, in the folder that HBONED_TEST_TALLIES names. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
    TALLY_PLACES = 1 << 16,
    TALLY_BUCKETS = 26,
};

struct tally {
    _Atomic uint64_t address;
    _Atomic uint64_t users;   /* a bit for each worker */
    _Atomic uint64_t writers; /* likewise; those of a lock took it for themselves alone */
    _Atomic uint64_t writes;
    _Atomic uint64_t uses;
    _Atomic uint64_t code;                   /* where it was last written or taken */
    _Atomic uint64_t held_ns[TALLY_BUCKETS]; /* a sum for each power of two */
};

/* NULL unless a worker calls, and counting is on. */
struct tally *tally_use(uintptr_t address, int is_write, const void *code);
