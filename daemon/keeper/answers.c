#include "keeper/answers.h"

#include "dns/resolver_files.h"
#include "grpc/lookup.h"
#include "identity/cert_store.h"
#include "identity/signing.h"
#include "keeper/notices.h"
#include "log/log.h"
#include "mesh/identity.h"
#include "mesh/mesh.h"
#include "mirror/keys.h"
#include "pod/pod_store.h"
#include "process/origin_finder.h"
#include "settings/settings.h"
#include "tls/tls_context.h"

#include <linux/netlink.h>
#include <unistd.h>

enum {
    SEND_BUFFER_MOST_BYTES = 64 * MIB, /* well above all that one flow can hold */
    NAME_MOST_BYTES = IDENTITY_MOST_BYTES,
};

struct question {
    struct request request;
    const uint8_t *tail;
    size_t tail_length;
    int passed_fd;
    struct answerer *answerer;
    /* For the kinds that name a pod. */
    const struct pod *pod; /* NULL for the daemon's own namespace */
    struct place place;
};

/* Each of these returns an errno value, or 0. */
typedef int answer_function(const struct question *question, struct answer *out);

static int put_result(struct answer *out, const void *result, size_t length)
{
    assert(length <= sizeof out->result);
    memcpy(out->result, result, length);
    out->length = length;
    return 0;
}

static int make_sockets(const struct question *question, struct answer *out)
{
    uint32_t kind = question->request.choice;
    uint32_t count = question->request.count;
    if (kind >= SOCKET_KIND_COUNT || count == 0 || count > REQUEST_MOST_SOCKETS)
        return EINVAL;
    if ((kind == SOCKET_FOREIGN || kind == SOCKET_FOREIGN_V6) &&
        !(question->pod && question->pod->keeps_source))
        return EPERM;
    out->fd_count = socket_make(&question->place, kind, out->fds, count);
    return out->fd_count > 0 ? 0 : errno;
}

static int find_far_socket(const struct question *question, struct answer *out)
{
    struct answerer *answerer = question->answerer;
    struct far_socket far;
    int fd = kept_netlink_fd(&answerer->diagnostics, &question->place, NETLINK_SOCK_DIAG);
    bool found = far_socket_find(fd, &question->request.own, &question->request.other, true, &far);
    answerer->traits = found ? far.traits : (struct socket_traits){0};
    return found ? put_result(out, &far, sizeof far) : ENOENT;
}

static int copy_traits(const struct question *question, UNUSED struct answer *out)
{
    return socket_traits_apply_privileged(&question->answerer->traits, question->place.mark,
                                          question->passed_fd)
               ? 0
               : EINVAL;
}

static int find_origin(const struct question *question, struct answer *out)
{
    const struct request *request = &question->request;
    if (request->choice != IPPROTO_UDP && request->choice != IPPROTO_TCP)
        return EINVAL;
    struct origin origin;
    return origin_finder_ask(&question->place, (uint8_t)request->choice, &request->other,
                             &request->own, &origin)
               ?: put_result(out, &origin, sizeof origin);
}

static int widen_send_buffer(const struct question *question, UNUSED struct answer *out)
{
    int size = (int)MIN(question->request.count, SEND_BUFFER_MOST_BYTES);
    return socket_set_option(question->passed_fd, SOL_SOCKET, SO_SNDBUFFORCE, size) ? 0 : errno;
}

static int sign(const struct question *question, struct answer *out)
{
    uint16_t algorithm = (uint16_t)question->request.choice;
    if (!signing_is_for_handshake(question->tail, question->tail_length, algorithm,
                                  tls_allows_tls12()))
        return EPERM;
    const struct credential *credential = keys_find(question->request.number);
    size_t length = sizeof out->result;
    int failure = !credential ? ENOKEY
                  : signing_sign(credential_key(credential), algorithm, question->tail,
                                 question->tail_length, out->result, &length)
                      ? 0
                      : EIO;
    out->length = failure ? 0 : length;
    credential_unref(credential);
    return failure;
}

/* Printable ASCII, since istiod ends the stream over text that is not UTF-8. */
static bool read_name(const struct question *question, char out[NAME_MOST_BYTES + 1])
{
    size_t length = question->tail_length;
    if (length == 0 || length > NAME_MOST_BYTES)
        return false;
    for (size_t i = 0; i < length; i++)
        if (question->tail[i] < ' ' || question->tail[i] > '~')
            return false;
    memcpy(out, question->tail, length);
    out[length] = '\0';
    return true;
}

struct certificate_search {
    const struct mesh *mesh;
    const char *key;
};

static bool has_certificate_key(const struct pod *pod, const void *context)
{
    const struct certificate_search *search = context;
    const char *key = pod_certificate_key(
        pod, mesh_find_local(search->mesh, pod->name, pod->namespace, pod->service_account));
    return key && strcmp(key, search->key) == 0;
}

/* Only for a pod that is served here. The token might get any other from the CA. */
static int want_certificate(const struct question *question, UNUSED struct answer *out)
{
    char key[NAME_MOST_BYTES + 1];
    if (!read_name(question, key))
        return EINVAL;
    struct pod *pod =
        pod_store_ref_if(has_certificate_key, &(struct certificate_search){mesh_lock(), key});
    mesh_unlock();
    if (!pod)
        return ENOENT;
    pod_unref(pod);
    const struct credential *credential = NULL;
    cert_store_get(key, clock_wall_ms(), &credential, &(struct error){0});
    credential_unref(credential);
    return 0;
}

static int want_resource(const struct question *question, struct answer *out)
{
    char name[NAME_MOST_BYTES + 1];
    if (!read_name(question, name))
        return EINVAL;
    bool is_awaited = mesh_demand(name);
    return put_result(out, &is_awaited, sizeof is_awaited);
}

static int open_resolver_file(const struct question *question, struct answer *out)
{
    if (question->request.choice > RESOLVER_FILE_HOSTS)
        return EINVAL;
    if ((out->fds[0] = resolver_file_open(question->request.choice)) < 0)
        return errno;
    out->fd_count = 1;
    return 0;
}

static int take_addresses(const struct question *question, UNUSED struct answer *out)
{
    return lookup_answer(question->request.number, question->request.count, question->tail,
                         question->tail_length)
               ? 0
               : ENOENT;
}

static int set_log_levels(const struct question *question, UNUSED struct answer *out)
{
    if (question->tail_length != LOG_TARGET_COUNT)
        return EINVAL;
    for (size_t i = 0; i < LOG_TARGET_COUNT; i++)
        log_levels[i] = MIN(question->tail[i], LOG_TRACE);
    return 0;
}

static int take_notice(const struct question *question, UNUSED struct answer *out)
{
    notices_post(question->request.kind);
    return 0;
}

static const struct {
    answer_function *answer;
    bool names_a_pod;
} kinds[REQUEST_KIND_COUNT] = {
    [REQUEST_SOCKETS] = {make_sockets, true},
    [REQUEST_FAR_SOCKET] = {find_far_socket, true},
    [REQUEST_COPY_TRAITS] = {copy_traits, true},
    [REQUEST_ORIGIN] = {find_origin, true},
    [REQUEST_SEND_BUFFER] = {widen_send_buffer, false},
    [REQUEST_SIGNATURE] = {sign, false},
    [REQUEST_CERTIFICATE] = {want_certificate, false},
    [REQUEST_RESOURCE] = {want_resource, false},
    [REQUEST_RESOLVER_FILE] = {open_resolver_file, false},
    [REQUEST_RESOLVED] = {take_addresses, false},
    [REQUEST_LOG_LEVELS] = {set_log_levels, false},
    [REQUEST_REPORT] = {take_notice, false},
    [REQUEST_STOP] = {take_notice, false},
    [REQUEST_DRAINED] = {take_notice, false},
};

void answer_request(struct answerer *answerer, const uint8_t *packet, size_t length, int passed_fd,
                    struct answer *out)
{
    struct question question = {
        .passed_fd = passed_fd, .answerer = answerer, .place = PLACE_UNCAPTURED};
    const struct request *request = &question.request;
    out->failure = EINVAL;
    out->length = out->fd_count = 0;
    if (length < sizeof *request || length - sizeof *request > REQUEST_MOST_TAIL)
        return;
    memcpy(&question.request, packet, sizeof *request);
    question.tail = packet + sizeof *request;
    question.tail_length = length - sizeof *request;
    if (request->kind >= REQUEST_KIND_COUNT)
        return;
    struct pod *pod = NULL;
    if (kinds[request->kind].names_a_pod && request->number != 0) {
        if (!(pod = pod_store_ref_numbered(request->number))) {
            out->failure = ENONET;
            return;
        }
        question.pod = pod;
        question.place = pod->place;
    }
    out->failure = kinds[request->kind].answer(&question, out);
    pod_unref(pod);
}
