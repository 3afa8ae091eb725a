#include "io/pacing.h"

#include "io/socket_traits.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

/* Reno is the one that every kernel has, and lets anyone choose. */
void pacing_stop(int fd)
{
    setsockopt(fd, SOL_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

void pacing_fit(int fd, uint32_t least_round_trip_us)
{
    char name[CONGESTION_NAME_SIZE] = "";
    if (least_round_trip_us < PACING_LEAST_ROUND_TRIP_US &&
        getsockopt(fd, SOL_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name}) == 0 &&
        strncmp(name, "bbr", strlen("bbr")) == 0)
        pacing_stop(fd);
}
