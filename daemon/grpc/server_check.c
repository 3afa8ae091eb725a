#include "grpc/server_check.h"

#include "base/clock.h"
#include "identity/verify.h"
#include "mesh/identity.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

static bool certificate_names(X509 *certificate, const char *name)
{
    struct ip literal;
    if (ip_parse(name, &literal))
        return X509_check_ip_asc(certificate, name, 0) == 1;
    return name[0] != '\0' && X509_check_host(certificate, name, strlen(name),
                                              X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) == 1;
}

bool server_check_name(const SSL *tls, const struct transport_target *target,
                       const struct trust *trust, uint8_t *alert, struct error *error)
{
    const STACK_OF(X509) *presented = SSL_get_peer_cert_chain(tls);
    struct path_query query = {.leaf = sk_X509_value(presented, 0),
                               .intermediates = presented,
                               .anchors = trust->anchors,
                               .purpose = PATH_FOR_SERVER,
                               .wall_ms = clock_wall_ms()};
    struct path_fault fault;
    STACK_OF(X509) *path = path_find(&query, &fault);
    if (path) {
        sk_X509_pop_free(path, X509_free);
        return certificate_names(query.leaf, target->host) ||
               certificate_names(query.leaf, target->alternative_name) ||
               error_set(error, "the server's certificate does not name %s%s%s", target->host,
                         target->alternative_name[0] ? " or " : "", target->alternative_name);
    }
    *alert = fault.alert;
    if (fault.culprit)
        return error_set(error, "the server's certificate is refused: its CA \"%s\" %s",
                         name_phrase(X509_get_subject_name(fault.culprit)).text,
                         fault.predicate.text);
    return error_set(error, "the server's certificate is refused: it %s", fault.predicate.text);
}

bool server_check_identity(const SSL *tls, const char *identity, const struct credential *own,
                           uint8_t *alert, struct error *error)
{
    struct verified_peer server = {0};
    struct verify_failure failure;
    if (!verify_chain(SSL_get0_peer_certificates(tls), own, "", PATH_FOR_SERVER, clock_wall_ms(),
                      &server, &failure)) {
        *alert = failure.alert;
        *error = failure.error;
        return false;
    }
    /* An agent's ID differs from node to node, and SPIRE gives none under /spire to a workload. */
    char agents[sizeof(struct trust_domain) + sizeof IDENTITY_SCHEME "/spire/agent/"];
    snprintf(agents, sizeof agents, IDENTITY_SCHEME "%s/spire/agent/",
             trust_domain_of(credential_identity(own)).text);
    bool is_meant = (*identity ? strcmp(server.identity, identity)
                               : strncmp(server.identity, agents, strlen(agents))) == 0 ||
                    error_set(error, "the server is %s, but we expected %s%s", server.identity,
                              *identity ? identity : agents, *identity ? "" : "...");
    verified_peer_free(&server);
    return is_meant;
}
