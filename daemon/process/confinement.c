#include "process/confinement.h"

#include "base/address.h"
#include "settings/settings.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct __user_cap_header_struct this_thread = {.version = _LINUX_CAPABILITY_VERSION_3};

uint64_t confinement_capabilities(void)
{
    struct __user_cap_data_struct halves[_LINUX_CAPABILITY_U32S_3] = {0};
    syscall(SYS_capget, &this_thread, halves);
    return (uint64_t)halves[1].effective << 32 | halves[0].effective;
}

static bool has_reserved_port(const char *listener)
{
    char host[sizeof(struct address_text)];
    uint16_t port;
    return address_split(listener, host, sizeof host, &port) && port < IPPORT_RESERVED;
}

static uint64_t capabilities_in_use(uint64_t held, bool from_file)
{
    /* Either allows transparent sockets, and since Linux 5.17 marks. */
    uint64_t used = CAPABILITY(held & CAPABILITY(CAP_NET_ADMIN) ? CAP_NET_ADMIN : CAP_NET_RAW);
    if (!settings.dedicated)
        used |= CAPABILITY(CAP_SYS_ADMIN);
    /* Any reload may name another user's key, or a namespace as /proc/PID/ns/net. */
    if (from_file)
        used |= CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_SYS_PTRACE);
    if (has_reserved_port(settings.dns_address) || has_reserved_port(settings.admin_address) ||
        has_reserved_port(settings.stats_address) || has_reserved_port(settings.readiness_address))
        used |= CAPABILITY(CAP_NET_BIND_SERVICE);
    return held & used;
}

bool confinement_keep_only(uint64_t capabilities, struct error *error)
{
    uint32_t kept = (uint32_t)(confinement_capabilities() & capabilities);
    struct __user_cap_data_struct halves[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = kept, .permitted = kept}};
    /* The limit alone would not stop a dump into a pipe, such as systemd-coredump's. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0}) != 0 || prctl(PR_SET_DUMPABLE, 0L) != 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0 ||
        syscall(SYS_capset, &this_thread, halves) != 0)
        return error_set(error, "cannot drop privileges: %s", strerror(errno));
    return true;
}

bool confinement_drop_privileges(bool from_file, struct error *error)
{
    return confinement_keep_only(capabilities_in_use(confinement_capabilities(), from_file), error);
}
