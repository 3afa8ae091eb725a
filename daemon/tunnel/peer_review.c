#include "tunnel/peer_review.h"

#include "log/log.h"
#include "tunnel/internal.h"
#include "tunnel/pool.h"

/* Nothing is lost by starting afresh: whoever waits for it dials again. */
static void review_dial(struct tunnel *tunnel, const struct credential *present)
{
    struct error ignored;
    if (tls_review(tunnel->tls, present, &ignored) == TLS_CURRENT)
        return;
    pool_withdraw(tunnel);
    tunnel_fail(tunnel, REASON_REFUSED_STREAM, "the certificate or the roots have been replaced");
}

static void shut_out(struct tunnel *tunnel, enum reason reason, const char *cause)
{
    if (tunnel->is_server && tunnel->state == TUNNEL_OPEN)
        h2_say_goodbye(tunnel->h2);
    tunnel_fail(tunnel, reason, "%s", cause);
}

static void review_open_tunnel(struct tunnel *tunnel, const struct credential *present)
{
    struct error cause;
    enum tls_standing standing = tls_review(tunnel->tls, present, &cause);
    if (standing == TLS_WITHDRAWN) {
        shut_out(tunnel, REASON_REVOKED,
                 "the bundle of the peer's trust domain has been withdrawn");
        return;
    }
    if (standing == TLS_CURRENT || h2_view(tunnel->h2).retirement == RETIREMENT_FINAL)
        return;
    if (standing == TLS_DISTRUSTED)
        LOG_RATIONED(
            LOG_INFO, LOG_TUNNEL, "tunnel retired: its peer is no longer trusted",
            LOG_NUMBER("tunnel", tunnel->id), LOG_BARE("peer", address_text(&tunnel->peer).text),
            LOG_TEXT("identity", tls_peer_identity(tunnel->tls)),
            LOG_NUMBER("flows", h2_view(tunnel->h2).stream_count), LOG_TEXT("cause", cause.text));
    else if (h2_view(tunnel->h2).retirement == RETIREMENT_NONE)
        tunnel_log(tunnel, "tunnel retired: our certificate has been replaced");
    pool_withdraw(tunnel);
    h2_retire(tunnel->h2);
    if (standing == TLS_DISTRUSTED)
        h2_finish_retiring(tunnel->h2); /* no grace for requests on their way */
}

void tunnel_review(struct tunnel *tunnel, const struct credential *present)
{
    if (tunnel->state == TUNNEL_OPEN)
        review_open_tunnel(tunnel, present);
    else if (tunnel->state < TUNNEL_OPEN && !tunnel->is_server)
        review_dial(tunnel, present);
}

void tunnel_disown(struct tunnel *tunnel)
{
    if (tunnel->state <= TUNNEL_OPEN)
        shut_out(tunnel, REASON_NO_CERTIFICATE, "our identity has been withdrawn");
}
