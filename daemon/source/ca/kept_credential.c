#include "source/ca/kept_credential.h"

#include "base/clock.h"
#include "base/file.h"

#include <fcntl.h>
#include <limits.h>
#include <openssl/pem.h>
#include <unistd.h>

/* A file has the key and the chain, this line, the roots, and the last line. */
#define ROOTS_LINE "# Roots\n"
#define LAST_LINE "# End\n"

static struct slot {
    char path[PATH_MAX];
    int fd;
} slots[2];
static bool is_open;
static size_t next_slot;

static const char *name_slot(const char *folder, size_t index)
{
    snprintf(slots[index].path, PATH_MAX, "%s/identity-%zu.pem", folder, index);
    return slots[index].path;
}

bool kept_credential_open(const char *folder, struct error *error)
{
    for (size_t i = 0; i < ARRAY_LENGTH(slots); i++) {
        slots[i].fd = open(name_slot(folder, i),
                           O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (slots[i].fd < 0)
            return error_set(error, "identityFolder: %s: %s", slots[i].path, strerror(errno));
    }
    is_open = true;
    return true;
}

void kept_credential_erase(const char *folder)
{
    for (size_t i = 0; i < ARRAY_LENGTH(slots); i++)
        unlink(name_slot(folder, i));
}

static const struct credential *read_slot(const struct slot *slot)
{
    struct buffer text = {0};
    struct error ignored; /* it is empty, or was cut short */
    const struct credential *credential = NULL;
    const char *start =
        file_read(slot->path, PEM_MOST_BYTES, &text, &ignored) ? (const char *)text.data : NULL;
    const char *roots = start ? strstr(start, ROOTS_LINE) : NULL;
    if (roots && strstr(roots, LAST_LINE)) {
        struct pem_text own = {slot->path, start, (size_t)(roots - start)};
        credential = credential_from_pem(
            &own, &own, &(struct pem_text){slot->path, roots, strlen(roots)}, &ignored);
    }
    buffer_wipe(&text);
    return credential;
}

const struct credential *kept_credential_load(const char *identity)
{
    const struct credential *best = NULL;
    for (size_t i = 0; is_open && i < ARRAY_LENGTH(slots); i++) {
        const struct credential *one = read_slot(&slots[i]);
        bool is_better =
            one && credential_has_identity(one, identity) &&
            credential_expiry_ms(one) > (best ? credential_expiry_ms(best) : clock_wall_ms());
        credential_unref(is_better ? best : one);
        if (is_better) {
            best = one;
            next_slot = 1 - i;
        }
    }
    return best;
}

static bool write_certificate(const struct cert_description *description, void *text)
{
    return BIO_puts(text, description->pem) > 0;
}

bool kept_credential_store(const struct credential *credential, struct error *error)
{
    if (!is_open)
        return true;
    const struct slot *slot = &slots[next_slot];
    BIO *text = BIO_new(BIO_s_mem()); /* which wipes what it frees */
    const uint8_t *bytes;
    size_t length;
    errno = ENOMEM;
    bool good = text &&
                PEM_write_bio_PKCS8PrivateKey(text, credential_key(credential), NULL, NULL, 0, NULL,
                                              NULL) &&
                credential_describe(credential, CREDENTIAL_CHAIN, write_certificate, text) &&
                BIO_puts(text, ROOTS_LINE) > 0 &&
                credential_describe(credential, CREDENTIAL_ROOTS, write_certificate, text) &&
                BIO_puts(text, LAST_LINE) > 0 && BIO_mem_contents(text, &bytes, &length);
    if (good)
        errno = ENOSPC; /* for a short write */
    good = (good && ftruncate(slot->fd, 0) == 0 &&
            write(slot->fd, bytes, length) == (ssize_t)length && fdatasync(slot->fd) == 0) ||
           error_set(error, "%s: %s", slot->path, strerror(errno));
    BIO_free(text);
    if (good)
        next_slot = 1 - next_slot;
    return good;
}
