/* With -fsanitize=thread the compiler reports every access to memory. This takes those reports in
 * place of the sanitizer's library, and notes the cache line of each. */
#include "tally.h"

#include <stdbool.h>
#include <stddef.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum {
    LINE = 64
};

static void note(const volatile void *start, size_t size, int is_write, const void *code)
{
    for (uintptr_t line = (uintptr_t)start / LINE * LINE; line < (uintptr_t)start + size;
         line += LINE)
        tally_use(line, is_write, code);
}

#define NOTE(at, size, is_write) note(at, size, is_write, __builtin_return_address(0))
#define ORDER __ATOMIC_SEQ_CST

/* NOLINTBEGIN: the compiler chooses the names and the parameters. */
/* clang-format off */
#define PLAIN(size) \
    void __tsan_read##size(void *at) { NOTE(at, size, 0); } \
    void __tsan_write##size(void *at) { NOTE(at, size, 1); }
#define CHANGE(bits, name, builtin) \
    uint##bits##_t __tsan_atomic##bits##_##name(volatile uint##bits##_t *at, uint##bits##_t value) \
    { NOTE(at, 1, 1); return builtin(at, value, ORDER); }
#define SWAP(bits, kind) \
    bool __tsan_atomic##bits##_compare_exchange_##kind(volatile uint##bits##_t *at, \
                                                       uint##bits##_t *old, uint##bits##_t value) \
    { NOTE(at, 1, 1); return __atomic_compare_exchange_n(at, old, value, false, ORDER, ORDER); }
#define ATOMIC(bits) \
    uint##bits##_t __tsan_atomic##bits##_load(const volatile uint##bits##_t *at) \
    { NOTE(at, 1, 0); return __atomic_load_n(at, ORDER); } \
    void __tsan_atomic##bits##_store(volatile uint##bits##_t *at, uint##bits##_t value) \
    { NOTE(at, 1, 1); __atomic_store_n(at, value, ORDER); } \
    CHANGE(bits, exchange, __atomic_exchange_n) CHANGE(bits, fetch_or, __atomic_fetch_or) \
    CHANGE(bits, fetch_add, __atomic_fetch_add) CHANGE(bits, fetch_sub, __atomic_fetch_sub) \
    CHANGE(bits, fetch_and, __atomic_fetch_and) SWAP(bits, strong) SWAP(bits, weak)

PLAIN(1) PLAIN(2) PLAIN(4) PLAIN(8) PLAIN(16)
ATOMIC(8) ATOMIC(16) ATOMIC(32) ATOMIC(64)
void __tsan_read_range(void *at, size_t size) { NOTE(at, size, 0); }
void __tsan_write_range(void *at, size_t size) { NOTE(at, size, 1); }
void __tsan_atomic_thread_fence(void) { __atomic_thread_fence(ORDER); }
void __tsan_func_entry(void) {}
void __tsan_func_exit(void) {}
void __tsan_init(void) {}
/* clang-format on */
/* NOLINTEND */
