/* BoringSSL's own PEM reader wants each marker alone on a line, and passes over a block silently
 * when it is not: after a byte-order mark, say, or where two files were joined. So this file finds
 * the blocks, and leaves the decoding to the library. */
#include "identity/pem.h"

#include <ctype.h>
#include <openssl/base64.h>
#include <openssl/bytestring.h>
#include <openssl/err.h>
#include <openssl/mem.h>

static const char BEGIN[] = "-----BEGIN ";
static const char END[] = "-----END ";
static const char DASHES[] = "-----";

struct block {
    char label[48];
    const char *body;
    const char *body_end;
};

typedef bool block_reader(const struct block *block, void *out, struct error *error);

static const char *find(const char *from, const char *end, const char *text)
{
    return from && from < end ? memmem(from, (size_t)(end - from), text, strlen(text)) : NULL;
}

static bool blame_line(const struct pem_text *text, const char *at, struct error *error)
{
    size_t line = 1;
    for (const char *byte = text->data; byte < at; byte++)
        line += *byte == '\n';
    ERR_clear_error();
    return error_prefix(error, "%s: line %zu", text->name, line);
}

/* `begin` and `closing` are at the two markers. */
static bool delimit(const char *begin, const char *closing, struct block *block,
                    struct error *error)
{
    const char *label = begin + strlen(BEGIN);
    if (!closing || find(label, closing, BEGIN))
        return error_set(error, "this PEM block has no END line; the text may be cut short");
    const char *label_end = find(label, closing, DASHES);
    if (!label_end || (size_t)(label_end - label) >= sizeof block->label)
        return error_set(error, "the BEGIN line is damaged");
    *block = (struct block){.body = label_end + strlen(DASHES), .body_end = closing};
    memcpy(block->label, label, (size_t)(label_end - label));
    return true;
}

static bool each_block(const struct pem_text *text, block_reader *read, void *out,
                       struct error *error)
{
    if (text->length > PEM_MOST_BYTES)
        return error_set(error, "%s: larger than %zu MiB", text->name, PEM_MOST_BYTES / MIB);
    if (text->length == 0)
        return true;
    const char *at = text->data;
    const char *end = at + text->length;
    for (;;) {
        const char *begin = find(at, end, BEGIN);
        const char *closing = find(at, end, END);
        if (closing && (!begin || closing < begin)) {
            error_set(error, "this PEM block has no BEGIN line");
            return blame_line(text, closing, error);
        }
        if (!begin)
            return true;
        struct block block = {0};
        if (!delimit(begin, closing, &block, error) || !read(&block, out, error))
            return blame_line(text, begin, error);
        at = closing + strlen(END);
    }
}

/* The block's bytes, for OPENSSL_free, which wipes them. NULL if they are not base64. */
static uint8_t *decode(const struct block *block, size_t *length)
{
    size_t most = (size_t)(block->body_end - block->body) + 1;
    uint8_t *packed = OPENSSL_malloc(most);
    uint8_t *bytes = OPENSSL_malloc(most);
    size_t count = 0;
    for (const char *at = block->body; packed && at < block->body_end; at++)
        if (!isspace((unsigned char)*at))
            packed[count++] = (uint8_t)*at;
    if (!packed || !bytes || !EVP_DecodeBase64(bytes, length, most, packed, count)) {
        OPENSSL_free(bytes);
        bytes = NULL;
    }
    OPENSSL_free(packed);
    return bytes;
}

static bool read_certificate(const struct block *block, void *out, struct error *error)
{
    if (strcmp(block->label, "CERTIFICATE") != 0)
        return true;
    size_t length;
    uint8_t *bytes = decode(block, &length);
    const uint8_t *at = bytes;
    X509 *certificate = bytes ? d2i_X509(NULL, &at, (long)length) : NULL;
    OPENSSL_free(bytes);
    if (!certificate)
        return error_set(error, "the certificate is damaged");
    if (sk_X509_push(out, certificate))
        return true;
    X509_free(certificate);
    return error_set(error, "out of memory");
}

static bool read_crl(const struct block *block, void *out, struct error *error)
{
    if (strcmp(block->label, "X509 CRL") != 0)
        return true;
    size_t length;
    uint8_t *bytes = decode(block, &length);
    const uint8_t *at = bytes;
    X509_CRL *crl = bytes ? d2i_X509_CRL(NULL, &at, (long)length) : NULL;
    OPENSSL_free(bytes);
    if (!crl)
        return error_set(error, "the revocation list is damaged");
    if (sk_X509_CRL_push(out, crl))
        return true;
    X509_CRL_free(crl);
    return error_set(error, "out of memory");
}

static EVP_PKEY *parse_key(const char *label, const uint8_t *bytes, size_t length)
{
    if (strcmp(label, "EC PRIVATE KEY") == 0)
        return d2i_PrivateKey(EVP_PKEY_EC, NULL, &bytes, (long)length);
    if (strcmp(label, "RSA PRIVATE KEY") == 0)
        return d2i_PrivateKey(EVP_PKEY_RSA, NULL, &bytes, (long)length);
    CBS cursor;
    CBS_init(&cursor, bytes, length);
    return EVP_parse_private_key(&cursor);
}

static bool read_key(const struct block *block, void *out, struct error *error)
{
    EVP_PKEY **key = out;
    if (!strstr(block->label, "PRIVATE KEY"))
        return true;
    if (strstr(block->label, "ENCRYPTED") || find(block->body, block->body_end, ",ENCRYPTED"))
        return error_set(error, "the private key is encrypted; remove its passphrase with "
                                "`openssl pkey -in OLD -out NEW`");
    if (*key)
        return error_set(error, "a second private key; keep only the certificate's");
    size_t length;
    uint8_t *bytes = decode(block, &length);
    *key = bytes ? parse_key(block->label, bytes, length) : NULL;
    OPENSSL_free(bytes);
    return *key || error_set(error, "the private key is damaged, or not in PKCS#8, SEC1 or PKCS#1 "
                                    "form");
}

static bool report_none(const struct pem_text *text, const char *thing, const char *label,
                        struct error *error)
{
    if (text->length == 0)
        return error_set(error, "%s: empty; expected a %s in PEM form", text->name, thing);
    return error_set(error, "%s: no %s found; expected PEM text, in ASCII or UTF-8, with %s%s%s",
                     text->name, thing, BEGIN, label, DASHES);
}

bool pem_read_certificates(const struct pem_text *text, STACK_OF(X509) **out, struct error *error)
{
    if (!*out && !(*out = sk_X509_new_null()))
        return error_set(error, "%s: out of memory", text->name);
    size_t before = sk_X509_num(*out);
    return each_block(text, read_certificate, *out, error) &&
           (sk_X509_num(*out) > before || report_none(text, "certificate", "CERTIFICATE", error));
}

bool pem_read_crls(const struct pem_text *text, STACK_OF(X509_CRL) *out, struct error *error)
{
    size_t before = sk_X509_CRL_num(out);
    return each_block(text, read_crl, out, error) &&
           (sk_X509_CRL_num(out) > before ||
            report_none(text, "revocation list", "X509 CRL", error));
}

EVP_PKEY *pem_read_key(const struct pem_text *text, struct error *error)
{
    EVP_PKEY *key = NULL;
    if (!each_block(text, read_key, &key, error)) {
        EVP_PKEY_free(key);
        return NULL;
    }
    if (!key)
        report_none(text, "private key", "PRIVATE KEY", error);
    return key;
}
