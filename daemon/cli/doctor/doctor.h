/* What the files of `hboned doctor` share. */
#pragma once

#include "source/file/config_file.h"

#include <jansson.h>

enum grade {
    GRADE_OK,
    GRADE_WARN,
    GRADE_FAIL,
};

struct findings {
    json_t *list; /* NULL once memory has run out */
    unsigned failures;
};

/* `cure` is left out of a finding that is GRADE_OK. */
void doctor_find(struct findings *findings, enum grade grade, const char *check, const char *cure,
                 const char *format, ...) PRINTF_LIKE(5, 6);

static inline enum grade grade_unless(bool good, enum grade otherwise)
{
    return good ? GRADE_OK : otherwise;
}

/* doctor_machine.c */
void doctor_check_capabilities(struct findings *findings, uint64_t held, bool enters_namespaces);
void doctor_check_descriptors(struct findings *findings, int64_t open, int64_t limit);
void doctor_check_kernel(struct findings *findings);
void doctor_check_clock(struct findings *findings);

/* doctor_host.c: for a file that has a host, and whose mesh is the present one. */
void doctor_check_host(struct findings *findings, struct config_file *config);

/* doctor_pods.c */
struct examined_pod {
    const char *title;
    int namespace_fd; /* -1 for the host */
    bool has_v4;
    bool has_v6;
    bool keeps_source;
    bool is_served; /* so its ports are taken, and rightly */
};
void doctor_check_pod(struct findings *findings, const struct examined_pod *pod);
/* `fault` is what an audit has found, or "". */
void doctor_check_certificate(struct findings *findings, const char *owner, int64_t age_s,
                              int64_t left_s, const char *fault);
