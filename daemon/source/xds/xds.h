/* The delta xDS client, which keeps the mesh in step with istiod. For the control thread. */
#pragma once

#include "base/error.h"

/* Why a stream ended. */
enum xds_termination {
    XDS_CONNECTION_ERROR,
    XDS_ERROR,
    XDS_RECONNECT,
    XDS_COMPLETE,
    XDS_TERMINATION_COUNT,
};

enum {
    XDS_SUBSCRIPTION_COUNT = 2
};

/* For the istio_xds_* metrics. */
struct xds_statistics {
    struct {
        const char *reason; /* the label */
        uint64_t count;
    } terminations[XDS_TERMINATION_COUNT];
    struct {
        const char *url; /* the label */
        uint64_t messages;
        uint64_t bytes;
    } received[XDS_SUBSCRIPTION_COUNT];
};
extern struct xds_statistics xds_statistics;

/* Connects, and reconnects for good. The mesh is synced once each type has been answered. */
bool xds_start(struct error *error);
