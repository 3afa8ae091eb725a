/* Small macros that C lacks. Lists come from <sys/queue.h>. */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <sys/param.h> /* MIN, MAX */
#include <sys/queue.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define UNUSED __attribute__((unused))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
