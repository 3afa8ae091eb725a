/* Prints what getaddrinfo says of a name. The tests build it with glibc and with musl. */
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_CANONNAME};
    struct addrinfo *found = NULL;
    int failure = argc == 2 ? getaddrinfo(argv[1], NULL, &hints, &found) : EAI_FAIL;
    puts(failure ? gai_strerror(failure) : found->ai_canonname);
    for (const struct addrinfo *one = found; one; one = one->ai_next) {
        char text[INET6_ADDRSTRLEN];
        if (getnameinfo(one->ai_addr, one->ai_addrlen, text, sizeof text, NULL, 0,
                        NI_NUMERICHOST) == 0)
            puts(text);
    }
    if (found)
        freeaddrinfo(found);
    return 0;
}
