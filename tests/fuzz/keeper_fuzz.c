/* All that a carrier can send its keeper. The input is packets, each with a length of two bytes
 * before it. They are given once as requests, and once as the answer to an order. */
#include "fuzz.h"
#include "grpc/lookup.h"
#include "keeper/answers.h"
#include "keeper/notices.h"
#include "log/log.h"
#include "mirror/keys.h"
#include "pod/pod_store.h"
#include "process/carrier.h"
#include "settings/settings.h"

#include <sched.h>
#include <unistd.h>

static void prepare(void)
{
    struct error error;
    unshare(CLONE_NEWNET); /* where that is allowed; no socket is bound or connected in any case */
    settings.proxy_enabled = settings.dns_enabled = false;
    REQUIRE(workers_start(0, &error) && log_set_filter("off", false, &error));
    notices_start();
    const struct credential *credential = test_credential("spiffe://cluster.local/ns/a/sa/b");
    REQUIRE(keys_offer("key", credential) == 1);
    credential_unref(credential);
    REQUIRE(
        pod_store_enrol(&(struct pod_spec){"uid", "pod", "a", "b", "key", -1, false, {0}}, &error));
    pod_store_find("uid")->keeps_source = true;
    settings.dns_enabled = true;
    REQUIRE(tls_start((struct tls_options){"", "", true}, &error));
}

static void give_as_request(struct answerer *answerer, CBS packet, int passed_fd)
{
    struct answer answer;
    struct request request = {0};
    memcpy(&request, CBS_data(&packet), MIN(CBS_len(&packet), sizeof request));
    answer_request(answerer, CBS_data(&packet), CBS_len(&packet), passed_fd, &answer);
    REQUIRE(answer.length <= REQUEST_MOST_RESULT && answer.fd_count <= REQUEST_MOST_SOCKETS);
    REQUIRE(answer.failure == 0 || answer.length + answer.fd_count == 0);
    REQUIRE(answer.fd_count == 0 || request.kind == REQUEST_RESOLVER_FILE ||
            (request.kind == REQUEST_SOCKETS && request.number <= 1));
    for (size_t i = 0; i < answer.fd_count; i++)
        REQUIRE(close(answer.fds[i]) == 0);
    if (request.kind != REQUEST_SIGNATURE || answer.failure != 0)
        return;
    /* What was signed is not the body of a certificate request. */
    CBS fields, version, subject, key;
    CBS_skip(&packet, sizeof request);
    REQUIRE(request.number == 1);
    REQUIRE(!(CBS_get_asn1(&packet, &fields, CBS_ASN1_SEQUENCE) && CBS_len(&packet) == 0 &&
              CBS_get_asn1(&fields, &version, CBS_ASN1_INTEGER) &&
              CBS_get_asn1(&fields, &subject, CBS_ASN1_SEQUENCE) &&
              CBS_get_asn1(&fields, &key, CBS_ASN1_SEQUENCE)));
}

static void give_as_answer(CBS input)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    for (CBS packet; CBS_get_u16_length_prefixed(&input, &packet);) {
        struct iovec bytes = {(void *)CBS_data(&packet), CBS_len(&packet)};
        int passed = STDIN_FILENO;
        descriptors_send(ends[1], (struct msghdr){.msg_iov = &bytes, .msg_iovlen = 1}, &passed,
                         CBS_len(&packet) % 2);
    }
    close(ends[1]);
    struct message answer = {0};
    struct error error;
    if (channel_receive(ends[0], &answer, true, 1) == CHANNEL_DONE)
        carrier_refusal(&answer, &error);
    message_free(&answer);
    close(ends[0]);
}

static void on_resolved(UNUSED void *context, UNUSED const struct ip *ips, UNUSED size_t count,
                        UNUSED const char *failure)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!worker_self())
        prepare();
    int lowest_free = socket(AF_INET, SOCK_STREAM, 0);
    struct answerer answerer = {0};
    CBS input;
    CBS_init(&input, data, size);
    give_as_answer(input);
    /* With no carrier it fails at once, so it is made to wait again. */
    struct lookup lookup = {0};
    lookup_start(&lookup, "name", on_resolved, NULL);
    lookup = (struct lookup){on_resolved, .listed = lookup.listed, .number = 1};
    for (CBS packet; CBS_get_u16_length_prefixed(&input, &packet);)
        give_as_request(&answerer, packet, CBS_len(&packet) % 2 ? -1 : lowest_free);
    REQUIRE(lookup.count <= RESOLVER_MOST_ADDRESSES &&
            strlen(lookup.failure) < sizeof lookup.failure);
    lookup_cancel(&lookup);
    REQUIRE(kept_netlink_tidy(&answerer.diagnostics, INT64_MAX) == -1);
    /* No descriptor is left over. */
    REQUIRE(dup(lowest_free) == lowest_free + 1);
    close(lowest_free + 1);
    close(lowest_free);
    return 0;
}
