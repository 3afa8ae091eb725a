/* Apart from socket.c, since these need the kernel's struct tcp_info, which clashes with libc's. */
#include "io/socket.h"

#include <linux/tcp.h>

size_t socket_promised_room(int fd)
{
    struct tcp_info info = {.tcpi_snd_wnd = UINT32_MAX}; /* Linux before 5.4 does not tell */
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    int64_t queued = (int64_t)(info.tcpi_bytes_sent - info.tcpi_bytes_retrans) -
                     (int64_t)info.tcpi_bytes_acked + info.tcpi_notsent_bytes;
    return (size_t)MAX(info.tcpi_snd_wnd - MAX(queued, 0), 0);
}

uint32_t socket_least_round_trip_us(int fd)
{
    struct tcp_info info = {.tcpi_min_rtt = UINT32_MAX};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_min_rtt;
}
