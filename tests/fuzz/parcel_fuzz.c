/* Saved state from a predecessor. What is accepted goes live on socket pairs and runs for a few
 * turns, with bytes from the applications and frames from the peer. */
#include "fuzz.h"
#include "handover/parcel.h"
#include "log/log.h"
#include "settings/settings.h"

#include <unistd.h>

enum {
    SOCKETS = 4,
    TURNS = 3,
};

static struct {
    struct pod *pod;
    CBS frames;
    const SavedParcel *saved;
    struct descriptors descriptors;
    bool is_live;
} rig;

static void restore(UNUSED void *argument)
{
    struct error error = {""};
    struct parcel *parcel =
        parcel_open(rig.saved, rig.pod, &rig.descriptors, &(struct cargo){0}, &error);
    REQUIRE(parcel || error.text[0]);
    rig.is_live = parcel && CBS_len(&rig.frames) > 0;
    if (rig.is_live)
        parcel_resume(parcel);
    else if (parcel)
        parcel_discard(parcel);
}

/* As if they had been decrypted: nothing that a fuzzer seals would open. */
static void receive_frames(UNUSED void *argument)
{
    for (struct tunnel *tunnel = NULL;
         (tunnel = tunnel_next(tunnel, &site_get(rig.pod)->tunnels));) {
        uint8_t copy[UINT8_MAX];
        memcpy(copy, CBS_data(&rig.frames), CBS_len(&rig.frames));
        h2_receive(tunnel_h2(tunnel), copy, CBS_len(&rig.frames));
    }
}

static void pass(UNUSED void *argument)
{
}

static void cut(void *is_empty)
{
    struct site *site = site_get(rig.pod);
    site_cut(site, "the input is over");
    *(bool *)is_empty = site_wind_down(site);
}

static void start(void)
{
    struct error error;
    settings.proxy_enabled = settings.dns_enabled = false;
    REQUIRE(workers_start(1, &error) && log_set_filter("off", false, &error));
    rig.pod =
        pod_new(&(struct pod_spec){"uid", "pod", "default", "pod", NULL, -1, false, {0}}, &error);
    REQUIRE(rig.pod);
}

static void run_live(const int *far_ends)
{
    uint32_t tunnel_socket = rig.saved->n_tunnels ? rig.saved->tunnels[0]->descriptor_number : 0;
    for (int turn = 0; turn < TURNS; turn++) {
        for (uint32_t i = 0; i < SOCKETS; i++)
            if (i + 1 != tunnel_socket && turn == TURNS - 1)
                shutdown(far_ends[i], SHUT_WR);
            else if (i + 1 != tunnel_socket)
                send(far_ends[i], "bytes", 5, MSG_NOSIGNAL);
        workers_call(turn == 0 ? receive_frames : pass, NULL);
    }
    workers_call(pass, NULL);
}

/* The input is a length byte, so many bytes of frames, and the parcel. With no frames, the parcel
 * is discarded instead of committed. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!rig.pod)
        start();
    CBS input;
    CBS_init(&input, data, size);
    struct arena arena = {0};
    if (CBS_get_u8_length_prefixed(&input, &rig.frames) &&
        (rig.saved =
             arena_unpack(&arena, &saved_parcel__descriptor,
                          (ProtobufCBinaryData){CBS_len(&input), (uint8_t *)CBS_data(&input)}))) {
        int far_ends[SOCKETS];
        for (int i = 0; i < SOCKETS; i++) {
            int ends[2];
            REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
            REQUIRE(descriptors_add(&rig.descriptors, ends[0]));
            far_ends[i] = ends[1];
        }
        workers_call(restore, NULL);
        descriptors_close(&rig.descriptors);
        if (rig.is_live)
            run_live(far_ends);
        for (bool is_empty = false; !is_empty;)
            workers_call(cut, &is_empty);
        /* No descriptor is kept, whatever became of the parcel. */
        for (int i = 0; i < SOCKETS; i++) {
            REQUIRE(socket_poll(far_ends[i], POLLHUP) & POLLHUP);
            close(far_ends[i]);
        }
    }
    arena_free(&arena);
    return 0;
}
