#include "settings/cpus.h"

#include "base/file.h"

#include <math.h>
#include <sched.h>
#include <unistd.h>

/* Reads a Kubernetes quantity, rounded up. Leaves `cores` alone if the variable is unset, or is 0,
 * as the downward API gives a resource that the pod does not name. */
static bool read_quantity(const char *variable, double *cores, struct error *error)
{
    const char *text = getenv(variable);
    if (!text || !text[0])
        return true;
    char *end;
    double amount = strtod(text, &end);
    if (!isfinite(amount) || amount < 0 || end == text || (*end && strcmp(end, "m") != 0))
        return error_set(error, "%s: \"%.60s\" is not a CPU quantity such as 2 or 500m", variable,
                         text);
    if (amount > 0)
        *cores = ceil(*end ? amount / 1000 : amount);
    return true;
}

/* Counted once, so that a reload does not see a change that nobody made in the file. */
static double usable_cpus(void)
{
    static double cores;
    if (cores > 0)
        return cores;
    cpu_set_t set;
    cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                        : (double)sysconf(_SC_NPROCESSORS_ONLN);
    struct buffer limit = {0};
    if (file_read("/sys/fs/cgroup/cpu.max", KIB, &limit, &(struct error){0})) {
        char *end;
        double quota = strtod((const char *)limit.data, &end); /* 0 for "max" */
        double period = strtod(end, NULL);
        if (quota > 0 && period > 0)
            cores = MIN(cores, ceil(quota / period));
    }
    buffer_free(&limit);
    return cores;
}

static uint32_t as_workers(double count)
{
    return (uint32_t)MAX(1, MIN(ceil(count), CPUS_MOST_WORKERS));
}

bool cpus_share(double percent, uint32_t *out, struct error *error)
{
    double cores = usable_cpus();
    const char *limit = getenv("ZTUNNEL_RESOURCE_CPU_LIMIT");
    if (!read_quantity(limit && limit[0] ? "ZTUNNEL_RESOURCE_CPU_LIMIT" : "ZTUNNEL_CPU_LIMIT",
                       &cores, error))
        return false;
    *out = as_workers(cores * percent / 100);
    return true;
}

bool cpus_default_workers(uint32_t *out, struct error *error)
{
    double limit = 0;
    double request = 0;
    uint32_t quarter;
    if (!read_quantity("ZTUNNEL_RESOURCE_CPU_LIMIT", &limit, error) ||
        !read_quantity("ZTUNNEL_RESOURCE_CPU_REQUEST", &request, error) ||
        !cpus_share(25, &quarter, error))
        return false;
    *out = as_workers(MAX(request, limit > 0 ? limit : MAX(quarter, 2)));
    return true;
}
