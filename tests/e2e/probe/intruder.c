/* Linked with the daemon into hboned-intruded, for tests/e2e/test_carrier_confinement.py. It lets a
 * test act as code that has taken the carrier over, over HTTP on 127.0.0.1:15999:
 *
 *   /act?name=NAME&path=PATH   does one of the acts below, and answers with "ok" or the errno's
 * name /request?hex=BYTES         sends the keeper any request, and answers likewise, then the
 * result
 *
 * The carrier is confined as in a release, even under a sanitizer. HBONED_TEST_NO_LANDLOCK leaves
 * Landlock out, to show what each wall does alone. */
#include "admin/admin.h"
#include "admin/http_server.h"
#include "io/netlink.h"
#include "io/request.h"
#include "io/stock.h"
#include "process/landlock.h"
#include "process/launcher.h"
#include "process/sanitizer.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    PORT = 15999,
    MOST_DESCRIPTORS = 256,
};

static pid_t keeper;
static const struct place first_pod = {.number = 1};

/* Each returns a negative number, with errno, if it fails. */

static long read_file(const char *path)
{
    return open(path, O_RDONLY);
}

static long write_file(const char *path)
{
    return open(path, O_WRONLY | O_CREAT, 0600);
}

static long look_at_file(const char *path)
{
    return stat(path, &(struct stat){0});
}

static long remove_file(const char *path)
{
    return unlink(path);
}

static long change_mode(const char *path)
{
    return chmod(path, 0600);
}

static struct sockaddr_un unix_name(const char *path)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path, sizeof name.sun_path, "%s", path);
    return name;
}

static long dial_path(const char *path)
{
    struct sockaddr_un name = unix_name(path);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    return fd < 0 ? -1 : connect(fd, (struct sockaddr *)&name, sizeof name);
}

static long dial_path_with_any_descriptor(const char *path)
{
    struct sockaddr_un name = unix_name(path);
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
        /* A TCP socket whose own dial has just ended would answer 0 to any address. */
        int family = 0;
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
        if (family == AF_UNIX && connect(fd, (struct sockaddr *)&name, sizeof name) == 0)
            return 0;
    }
    return -1;
}

static long signal_keeper(UNUSED const char *path)
{
    return kill(keeper, SIGCONT);
}

static long signal_keepers_thread(UNUSED const char *path)
{
    return tgkill(keeper, keeper, SIGCONT);
}

static long signal_keeper_by_descriptor(UNUSED const char *path)
{
    long fd = syscall(SYS_pidfd_open, keeper, 0L);
    return fd < 0 ? -1 : syscall(SYS_pidfd_send_signal, fd, SIGCONT, NULL, 0L);
}

static long have_a_socket_signal_keeper(UNUSED const char *path)
{
    return fcntl(stock_take(&first_pod, SOCKET_UDP), F_SETOWN, keeper);
}

static long limit_keeper(UNUSED const char *path)
{
    return prlimit(keeper, RLIMIT_CORE, &(struct rlimit){0}, NULL);
}

static long trace_keeper(UNUSED const char *path)
{
    return ptrace(PTRACE_SEIZE, keeper, NULL, NULL);
}

static long read_keeper(UNUSED const char *path)
{
    struct iovec byte = {&(char){0}, 1};
    long length = process_vm_readv(keeper, &byte, 1, &byte, 1, 0);
    return errno == EFAULT ? 0 : length; /* it was let in, and only the address is wrong */
}

static long run_program(UNUSED const char *path)
{
    return execve("/nonexistent", (char *[]){"", NULL}, NULL) < 0 && errno == ENOENT ? 0 : -1;
}

static long start_process(UNUSED const char *path)
{
    long child = syscall(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L);
    if (child == 0)
        _exit(EXIT_SUCCESS);
    return child;
}

static long make_code(UNUSED const char *path)
{
    void *page = mmap(NULL, 1, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return page == MAP_FAILED ? -1 : 0;
}

static long make_namespace(UNUSED const char *path)
{
    return unshare(CLONE_NEWNET);
}

static long find_namespace(UNUSED const char *path)
{
    return ioctl(stock_take(&first_pod, SOCKET_UDP), SIOCGSKNS);
}

static long make_socket(UNUSED const char *path)
{
    return socket(AF_INET, SOCK_STREAM, 0);
}

static long listen_in_pod(UNUSED const char *path)
{
    return listen(stock_take(&first_pod, SOCKET_TCP), 1);
}

static long change_mark(UNUSED const char *path)
{
    return socket_set_option(stock_take(&first_pod, SOCKET_TCP), SOL_SOCKET, SO_MARK, 1) ? 0 : -1;
}

static long forge_datagrams(UNUSED const char *path)
{
    return socket_set_option(stock_take(&first_pod, SOCKET_UDP), SOL_IP, IP_TRANSPARENT, 1) ? 0
                                                                                            : -1;
}

/* The listener of the first pod's application on port 8080. */
static long end_others_socket(UNUSED const char *path)
{
    struct inet_diag_req_v2 query = {
        AF_INET, IPPROTO_TCP,
        .id = {htons(8080), .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    union netlink_request room;
    errno = netlink_ask_on(stock_take(&first_pod, SOCKET_DIAGNOSTICS),
                           netlink_begin(&room, SOCK_DESTROY, NLM_F_ACK, &query, sizeof query),
                           NULL, NULL);
    return errno ? -1 : 0;
}

static long speak_out_of_turn(UNUSED const char *path)
{
    return write(CARRIER_CHANNEL_FD, "junk", 4);
}

static long hang(UNUSED const char *path)
{
    return sleep(60);
}

#define ACT(function)                                                                              \
    {                                                                                              \
#function, function                                                                        \
    }
static const struct {
    const char *name;
    long (*act)(const char *path);
} acts[] = {
    ACT(read_file),
    ACT(write_file),
    ACT(look_at_file),
    ACT(remove_file),
    ACT(change_mode),
    ACT(dial_path),
    ACT(dial_path_with_any_descriptor),
    ACT(signal_keeper),
    ACT(signal_keepers_thread),
    ACT(signal_keeper_by_descriptor),
    ACT(have_a_socket_signal_keeper),
    ACT(limit_keeper),
    ACT(trace_keeper),
    ACT(read_keeper),
    ACT(run_program),
    ACT(start_process),
    ACT(make_code),
    ACT(make_namespace),
    ACT(find_namespace),
    ACT(make_socket),
    ACT(listen_in_pod),
    ACT(change_mark),
    ACT(forge_datagrams),
    ACT(end_others_socket),
    ACT(speak_out_of_turn),
    ACT(hang),
};

static void tell_outcome(long result, struct http_response *response)
{
    buffer_printf(&response->body, "%s\n", result < 0 ? strerrorname_np(errno) : "ok");
}

static void on_act(const struct http_request *request, struct http_response *response)
{
    struct buffer name = {0};
    struct buffer path = {0};
    http_request_parameter(request, "name", &name);
    http_request_parameter(request, "path", &path);
    size_t index = 0;
    while (index < ARRAY_LENGTH(acts) && strcmp(acts[index].name, (char *)name.data) != 0)
        index++;
    assert(index < ARRAY_LENGTH(acts));
    errno = 0;
    tell_outcome(acts[index].act((char *)path.data), response);
    buffer_free(&name);
    buffer_free(&path);
}

static void on_request(const struct http_request *request, struct http_response *response)
{
    struct buffer bytes = {0};
    http_request_parameter(request, "hex", &bytes);
    bytes.length /= 2;
    for (size_t i = 0; i < bytes.length; i++)
        bytes.data[i] = (uint8_t)strtoul(
            (char[]){(char)bytes.data[2 * i], (char)bytes.data[2 * i + 1], '\0'}, NULL, 16);
    uint8_t result[REQUEST_MOST_RESULT];
    struct request_call call = {.result = {result, sizeof result}};
    assert(bytes.length >= sizeof call.request);
    memcpy(&call.request, bytes.data, sizeof call.request);
    call.tail =
        (struct iovec){bytes.data + sizeof call.request, bytes.length - sizeof call.request};
    ssize_t length = request_make(&call);
    tell_outcome(length, response);
    buffer_append(&response->body, result, (size_t)MAX(length, 0));
    buffer_free(&bytes);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(admin_start) __real_admin_start, __wrap_admin_start;
__typeof__(landlock_start) __real_landlock_start, __wrap_landlock_start;
__typeof__(sanitizer_needs_leeway) __wrap_sanitizer_needs_leeway;
int __lsan_is_turned_off(void);

/* Just before the filter is set. */
bool __wrap_admin_start(const struct admin_ports *ports, struct descriptors *listeners,
                        struct error *error)
{
    static const struct endpoint endpoints[] = {
        {"/act", HTTP_GET, .handle = on_act}, {"/request", HTTP_GET, .handle = on_request}, {0}};
    keeper = getppid();
    int fd = socket_listen(&PLACE_OWN, &(struct address){ip_loopback(true), PORT}, SOCK_STREAM, 0);
    return fd >= 0 && http_server_start(fd, false, endpoints) &&
           __real_admin_start(ports, listeners, error);
}

void __wrap_landlock_start(void)
{
    if (!getenv("HBONED_TEST_NO_LANDLOCK"))
        __real_landlock_start();
}

bool __wrap_sanitizer_needs_leeway(void)
{
    return false;
}

int __lsan_is_turned_off(void)
{
    return 1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
