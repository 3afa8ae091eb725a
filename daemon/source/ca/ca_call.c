#include "source/ca/ca_call.h"

#include "identity/cert_store.h"
#include "identity/signing_request.h"
#include "settings/settings.h"
#include "source/ca/ca.pb-c.h"

static bool read_chain(const Ca__Response *response, STACK_OF(X509) **chain, STACK_OF(X509) **roots,
                       struct error *error)
{
    if (response->n_chain < 2)
        return error_set(error, "it needs a certificate and a root, but has %zu of the two",
                         response->n_chain);
    for (size_t i = 0; i < response->n_chain; i++) {
        bool last = i + 1 == response->n_chain;
        struct pem_text text = {last ? "the roots" : "the chain", response->chain[i],
                                strlen(response->chain[i])};
        if (!pem_read_certificates(&text, last ? roots : chain, error))
            return false;
    }
    return true;
}

static const struct credential *read_response(const struct ca_call *call,
                                              const Ca__Response *response, struct error *error)
{
    const struct credential *credential = NULL;
    STACK_OF(X509) *chain = NULL;
    STACK_OF(X509) *roots = NULL;
    if (read_chain(response, &chain, &roots, error))
        credential = credential_new(chain, call->key, roots, error);
    sk_X509_pop_free(chain, X509_free);
    sk_X509_pop_free(roots, X509_free);

    if (credential && !call->takes_any_identity &&
        strcmp(credential_identity(credential), call->identity) != 0) {
        error_set(error, "the certificate is for %s", credential_identity(credential));
        credential_unref(credential);
        credential = NULL;
    }
    if (!credential)
        error_prefix(error, "the CA's answer is unusable");
    return credential;
}

static void finish(struct ca_call *call)
{
    call->running = NULL;
    EVP_PKEY_free(call->key);
    call->key = NULL;
}

static void on_answer(void *context, const struct grpc_status *status,
                      const ProtobufCMessage *response)
{
    struct ca_call *call = context;
    const struct credential *credential = NULL;
    struct error error;
    if (response)
        credential = read_response(call, (const Ca__Response *)response, &error);
    else
        error_set(&error, "calling the CA at %s: %s", settings.ca_address, status->error.text);
    finish(call);
    call->done(call, credential, &error);
    credential_unref(credential);
}

bool ca_call_start(struct ca_call *call, struct grpc_channel *channel)
{
    struct buffer pem = {0};
    call->key = signing_request_new(call->identity, &pem);

    Ca__Text identity = CA__TEXT__INIT;
    identity.text = (char *)call->identity;
    Ca__Option impersonation = CA__OPTION__INIT;
    impersonation.key = "ImpersonatedIdentity";
    impersonation.value = &identity;
    Ca__Options options = CA__OPTIONS__INIT;
    options.n_options = 1;
    options.options = (Ca__Option *[]){&impersonation};
    Ca__Request request = CA__REQUEST__INIT;
    request.signing_request = (char *)pem.data;
    request.lifetime_s = settings.secret_ttl_ms / 1000;
    request.options = call->impersonates ? &options : NULL;

    if (call->key)
        call->running = grpc_unary(
            channel, "/istio.v1.auth.IstioCertificateService/CreateCertificate", &request.base,
            &ca__response__descriptor, CERT_FETCH_MOST_MS, on_answer, call);
    buffer_free(&pem);
    if (!call->running)
        finish(call);
    return call->running;
}

void ca_call_cancel(struct ca_call *call)
{
    grpc_cancel(call->running);
    finish(call);
}
