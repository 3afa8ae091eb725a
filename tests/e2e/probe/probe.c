/* Linked with the daemon into hboned-probed, for tests/e2e/test_upgrade_faults.py.
 *
 *   HBONED_TEST_STEP=N      the keeper stops itself before its Nth packet on a hand-over link
 *   HBONED_TEST_HURRY=PATH  while this file exists, waits for the other process time out at once
 *   HBONED_TEST_SEALS=PATH  gets a mark of the key, and the nonce, of every record that is sealed
 */
#include "handover/link.h"
#include "tls/cipher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    POLL_SLICE_MS = 5,
    MOST_DESCRIPTORS = 1024,
};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(sendmsg) __real_sendmsg, __wrap_sendmsg;
__typeof__(recvmsg) __real_recvmsg, __wrap_recvmsg;
__typeof__(poll) __real_poll, __wrap_poll;
__typeof__(link_open) __real_link_open, __wrap_link_open;
__typeof__(link_close) __real_link_close, __wrap_link_close;
__typeof__(cipher_seal) __real_cipher_seal, __wrap_cipher_seal;

static atomic_long steps_left;
static const char *hurry_path;
static int seals;
static bool is_link[MOST_DESCRIPTORS];
static ev_timer ticker; /* its data is the newest link */

/* Before the daemon gives up the right to open files for writing. */
__attribute__((constructor)) static void start(void)
{
    const char *step = getenv("HBONED_TEST_STEP");
    const char *seals_path = getenv("HBONED_TEST_SEALS");
    steps_left = step ? strtol(step, NULL, 10) : 0;
    hurry_path = getenv("HBONED_TEST_HURRY");
    if (!hurry_path || !seals_path ||
        (seals = open(seals_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) < 0)
        abort();
}

static void count_step(int fd)
{
    if (worker_is_control() && fd < MOST_DESCRIPTORS && is_link[fd] && --steps_left == 0)
        raise(SIGSTOP);
}

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
    count_step(fd);
    return __real_sendmsg(fd, message, flags);
}

ssize_t __wrap_recvmsg(int fd, struct msghdr *message, int flags)
{
    count_step(fd);
    return __real_recvmsg(fd, message, flags);
}

int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
    const struct link *link = ticker.data;
    if (count != 1 || !worker_is_control() || !ev_is_active(&ticker) || fds->fd != link->socket.fd)
        return __real_poll(fds, count, timeout_ms);
    int ready = 0;
    while ((ready = __real_poll(fds, count, POLL_SLICE_MS)) == 0 && access(hurry_path, F_OK) != 0)
        continue;
    return ready;
}

static void on_tick(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct link *link = timer->data;
    if (ev_is_active(&link->patience) && access(hurry_path, F_OK) == 0)
        worker_start_timer(&link->patience, 0);
    worker_start_timer(timer, POLL_SLICE_MS);
}

void __wrap_link_open(struct link *link, int fd)
{
    __real_link_open(link, fd);
    is_link[fd] = true;
    ev_set_cb(&ticker, on_tick);
    ticker.data = link;
    worker_start_timer(&ticker, POLL_SLICE_MS);
}

void __wrap_link_close(struct link *link)
{
    if (ticker.data == link)
        ev_timer_stop(worker_loop(), &ticker);
    is_link[link->socket.fd] = false;
    __real_link_close(link);
}

bool __wrap_cipher_seal(const struct cipher *cipher, const uint8_t *nonce, const uint8_t *header,
                        const uint8_t *input, size_t length, uint8_t type, uint8_t *output)
{
    /* An empty record under a fixed nonce tells keys apart. */
    static const uint8_t zeros[CIPHER_NONCE];
    uint8_t entry[1 + CIPHER_TAG + CIPHER_NONCE];
    memcpy(entry + 1 + CIPHER_TAG, nonce, CIPHER_NONCE);
    if (!__real_cipher_seal(cipher, zeros, zeros, zeros, 0, 0, entry) ||
        write(seals, entry, sizeof entry) != sizeof entry)
        abort();
    return __real_cipher_seal(cipher, nonce, header, input, length, type, output);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
