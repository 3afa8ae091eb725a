#include "tls/ipsec_mb.h"

#ifndef HBONED_IPSEC_MB

const char *ipsec_mb_version(void)
{
    return NULL;
}

const struct gcm_engine *ipsec_mb_engine(void)
{
    return NULL;
}

#else

#include "tls/cipher.h"

#include <cpuid.h>
#include <openssl/mem.h>

#define LINUX /* or the header does not align its structs */
#include <intel-ipsec-mb.h>

struct functions {
    void (*expand_key)(const void *key, void *expanded);
    aes_gcm_precomp_t make_hash_keys;
    aes_gcm_init_t begin;
    aes_gcm_enc_dec_update_t encrypt;
    aes_gcm_enc_dec_finalize_t finish;
    aes_gcm_enc_dec_t decrypt_whole;
};

/* The library exports each function once for each instruction set, and declares only the older
 * ones. Its own dispatcher would link all 12 MB of it. */
#define DECLARE(name, set) extern __typeof__(name##_sse) name##_##set
#define DEFINE_FUNCTIONS(bits, set)                                                                \
    DECLARE(aes_gcm_precomp_##bits, set);                                                          \
    DECLARE(aes_gcm_init_##bits, set);                                                             \
    DECLARE(aes_gcm_enc_##bits##_update, set);                                                     \
    DECLARE(aes_gcm_enc_##bits##_finalize, set);                                                   \
    DECLARE(aes_gcm_dec_##bits, set);                                                              \
    static const struct functions aes_##bits##_##set = {                                           \
        aes_keyexp_##bits##_enc_avx2,        aes_gcm_precomp_##bits##_##set,                       \
        aes_gcm_init_##bits##_##set,         aes_gcm_enc_##bits##_update_##set,                    \
        aes_gcm_enc_##bits##_finalize_##set, aes_gcm_dec_##bits##_##set}

DEFINE_FUNCTIONS(128, vaes_avx512);
DEFINE_FUNCTIONS(256, vaes_avx512);

/* Debian 12's version has VAES only with AVX-512. */
#if IMB_VERSION_NUM >= IMB_VERSION(2, 0, 0)
#define HAS_VAES_AVX2
DEFINE_FUNCTIONS(128, vaes_avx2);
DEFINE_FUNCTIONS(256, vaes_avx2);
#endif

/* The fastest that the library has for this processor, or NULL. The processor must have VAES. The
 * compiler's check also asks whether the kernel saves the registers. */
static const struct functions *choose_functions(size_t key_length)
{
    bool is_short = key_length == IMB_KEY_128_BYTES;
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return is_short ? &aes_128_vaes_avx512 : &aes_256_vaes_avx512;
#ifdef HAS_VAES_AVX2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
        return is_short ? &aes_128_vaes_avx2 : &aes_256_vaes_avx2;
#endif
    return NULL;
}

struct gcm_key {
    _Alignas(64) struct gcm_key_data data;
    const struct functions *functions;
};

static struct gcm_key *key_new(const uint8_t *bytes, size_t length)
{
    assert(length == IMB_KEY_128_BYTES || length == IMB_KEY_256_BYTES);
    struct gcm_key *key = aligned_alloc(_Alignof(struct gcm_key), sizeof *key);
    if (!key)
        return NULL;
    key->functions = choose_functions(length);
    assert(key->functions);
    key->functions->expand_key(bytes, key->data.expanded_keys);
    key->functions->make_hash_keys(&key->data);
    return key;
}

static void key_free(struct gcm_key *key)
{
    OPENSSL_cleanse(key, sizeof *key);
    free(key);
}

static void seal_record(const struct gcm_key *key, const uint8_t *nonce, const uint8_t *header,
                        const uint8_t *input, size_t length, uint8_t type, uint8_t *output)
{
    struct gcm_context_data state;
    key->functions->begin(&key->data, &state, nonce, header, CIPHER_HEADER);
    key->functions->encrypt(&key->data, &state, output, input, length);
    key->functions->encrypt(&key->data, &state, output + length, &type, 1);
    key->functions->finish(&key->data, &state, output + length + 1, CIPHER_TAG);
    OPENSSL_cleanse(&state, sizeof state);
}

static bool open_record(const struct gcm_key *key, const uint8_t *nonce, const uint8_t *header,
                        const uint8_t *input, size_t length, uint8_t *output)
{
    struct gcm_context_data state;
    size_t text_length = length - CIPHER_TAG;
    /* The library has no result, and would leave the tag unwritten if it refused an argument. */
    uint8_t tag[CIPHER_TAG];
    for (size_t i = 0; i < CIPHER_TAG; i++)
        tag[i] = (uint8_t)~input[text_length + i];
    key->functions->decrypt_whole(&key->data, &state, output, input, text_length, nonce, header,
                                  CIPHER_HEADER, tag, CIPHER_TAG);
    bool is_authentic = CRYPTO_memcmp(tag, input + text_length, CIPHER_TAG) == 0;
    OPENSSL_cleanse(&state, sizeof state);
    if (!is_authentic)
        OPENSSL_cleanse(output, text_length);
    return is_authentic;
}

const char *ipsec_mb_version(void)
{
    return IMB_VERSION_STR;
}

const struct gcm_engine *ipsec_mb_engine(void)
{
    static const struct gcm_engine engine = {key_new, key_free, seal_record, open_record};
    /* Clang 14's own check does not know VAES. */
    unsigned unused;
    unsigned features = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &features, &unused);
    bool is_able = (features & bit_VAES) && __builtin_cpu_supports("vpclmulqdq") &&
                   __builtin_cpu_supports("aes") && choose_functions(IMB_KEY_128_BYTES);
    return is_able ? &engine : NULL;
}

#endif
