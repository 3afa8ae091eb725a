#include "admin/tools_socket.h"

#include "admin/explain.h"
#include "admin/http_server.h"
#include "admin/status.h"
#include "admin/watch.h"
#include "base/clock.h"
#include "base/file.h"
#include "io/stock.h"
#include "pod/pod_store.h"
#include "json/json_text.h"

#include <sys/un.h>
#include <unistd.h>

/* "" if it is missing. The text lasts until `storage` is freed. */
static const char *parameter(const struct http_request *request, const char *key,
                             struct buffer *storage)
{
    http_request_parameter(request, key, storage);
    return storage->length > 0 ? (const char *)storage->data : "";
}

static void pass_namespace(const char *uid, struct http_response *response)
{
    const struct pod *pod = pod_store_find(uid);
    /* A carrier has no namespace to give, but NET_ADMIN gets it from any socket there. */
    int fd = pod ? stock_take(&(struct place){.number = pod->place.number}, SOCKET_UDP) : -1;
    if (fd < 0)
        http_response_printf(response, HTTP_STATUS_NOT_FOUND, "%s",
                             pod ? strerror(errno) : "the pod has gone");
    else
        response->descriptor = fd;
}

static void on_request(const struct http_request *request, struct http_response *response)
{
    struct buffer first = {0};
    struct buffer second = {0};
    struct error error = {"out of memory"};
    json_t *answer = NULL;
    if (http_request_path_is(request, "/status")) {
        answer = status_json(parameter(request, "pod", &first),
                             strtoul(parameter(request, "limit", &second), NULL, 10));
    } else if (http_request_path_is(request, "/explain")) {
        answer = explain_json(parameter(request, "from", &first), parameter(request, "to", &second),
                              &error);
    } else {
        pass_namespace(parameter(request, "uid", &first), response);
        answer = json_object();
    }
    if (!answer) {
        http_response_printf(response, HTTP_STATUS_BAD_REQUEST, "%s", error.text);
    } else if (response->status == HTTP_STATUS_OK) {
        response->content_type = "application/json";
        json_text_append(&response->body, answer, JSON_COMPACT);
    }
    response->body.failed |= first.failed || second.failed;
    json_decref(answer);
    buffer_free(&first);
    buffer_free(&second);
}

static void on_watch(const struct http_request *request UNUSED, struct http_response *response)
{
    watch_serve(response);
}

bool tools_socket_start(int listener)
{
    static const struct endpoint endpoints[] = {{"/status", HTTP_GET, .handle = on_request},
                                                {"/explain", HTTP_GET, .handle = on_request},
                                                {"/namespace", HTTP_GET, .handle = on_request},
                                                {"/watch", HTTP_GET, .handle = on_watch},
                                                {0}};
    return http_server_start(listener, true, endpoints);
}
