/* What only the keeper knows, and the endpoints show. A carrier asks for it with each HTTP request,
 * so an answer also proves that the keeper's loop turns. For the control threads. */
#pragma once

#include "process/orders.h"
#include "source/xds/xds.h"
#include "source/zds/zds.h"
#include "telemetry/counters.h"

/* The keeper's part of counts that both processes have. */
struct process_counts {
    uint64_t open_descriptors;
    uint64_t dropped_log_lines;
    uint64_t refused_calls;
    uint64_t failed_checks;
    uint64_t reserve_used_bytes;
};
/* This process's. */
struct process_counts process_counts(void);

struct report {
    bool is_ready;
    const char *readiness;     /* the same in words */
    const char *settings;      /* as JSON */
    const char *capture_fault; /* or NULL */
    uint64_t capabilities;
    uint64_t carrier_deaths;
    struct process_counts process;
    int64_t counters[COUNTER_COUNT];
    struct xds_statistics xds;
    struct zds_statistics zds;
    struct pod_spec *pending_pods; /* their names alone */
    size_t pending_pod_count;
    struct key_fault {
        const char *key; /* in the certificate store */
        const char *text;
    } * key_faults;
    size_t key_fault_count;
};

/* In a carrier: the latest. Its text lasts until the loop goes on. */
extern struct report report;
/* What is wrong with the file of that certificate's key, or NULL. */
const char *report_key_fault(const char *key);

/* In the keeper. */
void report_send(void);
order_handler report_take;
