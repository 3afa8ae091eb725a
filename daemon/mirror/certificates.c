/* Chains, roots, bundles and revocation lists. In place of a key, a carrier gets its number. */
#include "base/clock.h"
#include "base/name.h"
#include "identity/bundles.h"
#include "identity/cert_store.h"
#include "identity/certificate.h"
#include "identity/revocation.h"
#include "mirror/keys.h"
#include "mirror/mirror.h"
#include "process/carrier.h"

static void write_chain(struct codec *codec, const STACK_OF(CRYPTO_BUFFER) *chain)
{
    size_t count = sk_CRYPTO_BUFFER_num(chain);
    CODEC_VALUE(codec, count);
    for (size_t i = 0; i < count; i++) {
        const CRYPTO_BUFFER *der = sk_CRYPTO_BUFFER_value(chain, i);
        codec_data(codec, &(ProtobufCBinaryData){CRYPTO_BUFFER_len(der),
                                                 (uint8_t *)CRYPTO_BUFFER_data(der)});
    }
}

/* The readers return NULL or false when out of memory, which is all that can go wrong. */

static STACK_OF(X509) *read_chain(struct codec *codec)
{
    size_t count = 0;
    CODEC_VALUE(codec, count);
    STACK_OF(X509) *chain = sk_X509_new_null();
    bool is_whole = chain;
    for (size_t i = 0; i < count; i++) {
        ProtobufCBinaryData der = {0};
        codec_data(codec, &der);
        is_whole = is_whole && certificates_read_der(der.data, der.len, &chain);
    }
    if (is_whole)
        return chain;
    sk_X509_pop_free(chain, X509_free);
    return NULL;
}

static struct trust *read_trust(struct codec *codec)
{
    STACK_OF(X509) *roots = read_chain(codec);
    struct trust *trust = roots ? trust_acquire(roots) : NULL;
    sk_X509_pop_free(roots, X509_free);
    return trust;
}

static void write_bundles(struct codec *codec, void *argument)
{
    const struct bundles *bundles = argument;
    CODEC_VALUE(codec, bundles->count);
    for (size_t i = 0; i < bundles->count; i++) {
        codec_text(codec, &bundles->list[i].domain);
        write_chain(codec, bundles->list[i].trust->roots);
    }
}

static bool read_bundles(struct codec *codec, struct bundles *out)
{
    size_t count = 0;
    CODEC_VALUE(codec, count);
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < count; i++) {
        const char *domain = NULL;
        codec_text(codec, &domain);
        struct trust *trust = read_trust(codec);
        is_whole = trust && bundles_put(out, domain, trust);
        trust_release(trust);
    }
    return is_whole;
}

static void write_credential(struct codec *codec, const struct credential *credential)
{
    const struct bundles *foreign = credential_bundles(credential);
    bool is_federated = foreign != NULL;
    CODEC_VALUE(codec, is_federated);
    write_chain(codec, credential_chain(credential));
    write_chain(codec, credential_trust(credential)->roots);
    if (is_federated)
        write_bundles(codec, (void *)foreign);
}

static const struct credential *read_credential(struct codec *codec, uint32_t key_number)
{
    bool is_federated = false;
    CODEC_VALUE(codec, is_federated);
    STACK_OF(X509) *chain = read_chain(codec);
    struct trust *roots = read_trust(codec);
    struct bundles foreign = {0};
    const struct credential *credential =
        chain && (!is_federated || read_bundles(codec, &foreign))
            ? credential_new_keyless(chain, key_number, roots, is_federated ? &foreign : NULL,
                                     &(struct error){0})
            : NULL;
    sk_X509_pop_free(chain, X509_free);
    trust_release(roots);
    bundles_free(&foreign);
    return credential;
}

struct entry_copy {
    const char *key;
    bool exists;
    uint32_t key_number; /* 0 if it has no credential, which otherwise follows */
    struct cert_entry entry;
};

static void copy_entry(struct codec *codec, const struct entry_copy *copy)
{
    codec_text(codec, &copy->key);
    CODEC_VALUE(codec, copy->exists);
    CODEC_VALUE(codec, copy->key_number);
    CODEC_VALUE(codec, copy->entry.failed);
    CODEC_VALUE(codec, copy->entry.withdrawn);
    codec_text(codec, &copy->entry.cure);
    codec_text(codec, &copy->entry.cause);
}

static void write_entry(struct codec *codec, void *argument)
{
    struct entry_copy *copy = argument;
    const struct credential *credential = copy->entry.credential;
    copy->key_number = credential ? keys_offer(copy->key, credential) : 0;
    codec->out->failed |= credential && copy->key_number == 0;
    copy_entry(codec, copy);
    if (credential)
        write_credential(codec, credential);
}

static void send_entry(const char *key)
{
    struct entry_copy copy = {.key = key};
    copy.exists = cert_store_export(key, &copy.entry);
    keys_retire(key, copy.entry.credential, copy.entry.withdrawn);
    mirror_flush_mesh();
    carrier_order_written(ORDER_CERTIFICATE, write_entry, &copy);
}

enum order_outcome mirror_take_certificate(struct message *order, UNUSED struct message *answer)
{
    struct codec codec = {.in = order->bytes};
    struct entry_copy copy = {0};
    copy_entry(&codec, &copy);
    if (!copy.exists) {
        cert_store_remove(copy.key);
        return ORDER_DONE;
    }
    const struct credential *credential = copy.key_number ? cert_store_peek(copy.key) : NULL;
    if (copy.key_number && (!credential || credential_key_number(credential) != copy.key_number)) {
        credential_unref(credential);
        if (!(credential = read_credential(&codec, copy.key_number)))
            return ORDER_NO_ROOM;
    }
    /* Cures are a few constants, so their names are simply kept. */
    const char *cure = copy.entry.cure;
    copy.entry.cure = cure ? name_intern(cure) : NULL;
    copy.entry.credential = credential;
    bool is_taken = (!cure || copy.entry.cure) && cert_store_import(copy.key, &copy.entry);
    credential_unref(credential);
    return is_taken ? ORDER_DONE : ORDER_NO_ROOM;
}

static void send_bundles(void)
{
    carrier_order_written(ORDER_BUNDLES, write_bundles, (void *)bundles_shared());
}

enum order_outcome mirror_take_bundles(struct message *order, UNUSED struct message *answer)
{
    struct bundles bundles = {0};
    bool is_whole = read_bundles(&(struct codec){.in = order->bytes}, &bundles);
    if (is_whole)
        cert_store_swap_bundles(&bundles);
    bundles_free(&bundles);
    return is_whole ? ORDER_DONE : ORDER_NO_ROOM;
}

/* One new file, or else all that are in force. Only the carrier meets the CAs that signed them, so
 * it must keep its own account of which older lists still count. */
struct revocations_copy {
    bool is_new_file;
    ProtobufCBinaryData *files;
    size_t count;
};

static void copy_revocations(struct codec *codec, const struct revocations_copy *copy)
{
    CODEC_VALUE(codec, copy->is_new_file);
    CODEC_LIST(codec, copy->files, copy->count);
    for (size_t i = 0; i < copy->count; i++)
        codec_data(codec, &copy->files[i]);
}

static void write_revocations(struct codec *codec, void *argument)
{
    const struct pem_text *text = argument;
    ProtobufCBinaryData file = {text ? text->length : 0, text ? (uint8_t *)text->data : NULL};
    struct revocations_copy copy = {text != NULL, &file, 1};
    if (text || revocation_save(&codec->arena, &copy.files, &copy.count))
        copy_revocations(codec, &copy);
    else
        codec->out->failed = true;
}

static void send_revocations(const struct pem_text *text)
{
    carrier_order_written(ORDER_REVOCATIONS, write_revocations, (void *)text);
}

enum order_outcome mirror_take_revocations(struct message *order, UNUSED struct message *answer)
{
    struct codec codec = {.in = order->bytes};
    struct revocations_copy copy = {0};
    struct error ignored;
    copy_revocations(&codec, &copy);
    bool is_taken =
        !codec_has_failed(&codec) &&
        (copy.is_new_file
             ? cert_store_set_revocations(
                   &(struct pem_text){"", copy.files[0].data ?: (uint8_t *)"", copy.files[0].len},
                   &ignored)
             : cert_store_inherit_revocations(copy.files, copy.count, &ignored));
    arena_free(&codec.arena);
    return is_taken ? ORDER_DONE : ORDER_NO_ROOM;
}

void mirror_follow_certificates(void)
{
    static struct cert_observer observer = {
        .on_entry = send_entry, .on_bundles = send_bundles, .on_revocations = send_revocations};
    cert_store_observe(&observer);
}

static bool send_listed(const struct cert_listing *listing, UNUSED void *argument)
{
    send_entry(listing->key);
    return true;
}

void mirror_send_certificates(void)
{
    send_bundles();
    send_revocations(NULL);
    for (unsigned waits = 0;
         !cert_store_list(clock_wall_ms(), send_listed, NULL) && carrier_await_room(&waits);)
        continue;
}
