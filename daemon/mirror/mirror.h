/* Keeps a carrier's stores the same as the keeper's, but for the secrets. Each file has both ends
 * of its orders. All is for the control threads.
 *
 * In the keeper, `follow` observes a store for good, and `send` gives a new carrier all of it. */
#pragma once

#include "admin/ports.h"
#include "pod/pod.h"
#include "process/orders.h"

/* setup.c */
struct setup {
    bool has_file;
    size_t budget_bytes;
    struct admin_ports ports;
};
/* Sends the settings and `setup`, with `descriptors`. Fails with the carrier's reason. */
bool mirror_send_setup(const struct setup *setup, const struct descriptors *descriptors,
                       struct error *error);
/* Sets `settings`, whose text stays in the order. */
void mirror_read_setup(const struct message *order, struct setup *out);

/* mesh.c */
void mirror_follow_mesh(void);
void mirror_send_mesh(void);
/* Changes gather until the mesh is announced, the loop sleeps, or this is called. */
void mirror_flush_mesh(void);
order_handler mirror_take_mesh;

/* certificates.c */
void mirror_follow_certificates(void);
void mirror_send_certificates(void);
order_handler mirror_take_certificate, mirror_take_bundles, mirror_take_revocations;

/* pods.c */
void mirror_follow_pods(void);
void mirror_send_pods(void);
/* As proxy_set_accepting. */
void mirror_set_accepting(bool accepting);
/* For a daemon that is now alone: gives each pod the listeners that it would have opened itself. */
void mirror_replace_listeners(void);
/* Closes the listeners, and has the carrier drain until the lifecycle's deadline. May be repeated.
 */
void mirror_drain(void);
order_handler mirror_take_pod, mirror_take_removal, mirror_take_listener, mirror_take_accepting,
    mirror_take_drain;

/* file.c: the log filter, and what `status` and `explain` say of the configuration file. */
void mirror_send_file(void);
order_handler mirror_take_file;
