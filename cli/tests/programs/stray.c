/* Sends seeded garbage to each TCP port that listens on loopback, as a confused client would, and
   prints how many there were. It runs only in a network namespace other than OUTER_NETWORK, so
   that it meets nothing but the test's own job. */
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

enum { LISTENING = 0x0a, CONNECTIONS = 24 };

static void pester(int port) {
    static char bytes[70000];
    static const int lengths[] = {0, 1, 8, 24, 300, sizeof bytes};
    struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    for (int i = 0; i < CONNECTIONS; i++) {
        int line = socket(AF_INET, SOCK_STREAM, 0), style = i / LENGTH(lengths);
        int len = lengths[i % LENGTH(lengths)];
        for (int at = 0; at < len; at++) bytes[at] = style == 0 ? 0 : style == 1 ? 0xff : rand();
        CHECK(!connect(line, (struct sockaddr *)&to, sizeof to));
        send(line, bytes, len, MSG_NOSIGNAL | MSG_DONTWAIT);
        /* The rest stay open and silent until we exit. */
        if (i % 5) close(line);
    }
}

int main(void) {
    char network[64] = "", *outer = getenv("OUTER_NETWORK");
    CHECK(readlink("/proc/self/ns/net", network, sizeof network - 1) > 0);
    CHECK(outer && strcmp(network, outer));
    FILE *table = fopen("/proc/net/tcp", "r");
    char line[256];
    unsigned ports[64], count = 0, address, state;
    while (fgets(line, sizeof line, table) && count < LENGTH(ports))
        if (sscanf(line, "%*d: %x:%x %*x:%*x %x", &address, &ports[count], &state) == 3)
            count += state == LISTENING && address == htonl(INADDR_LOOPBACK);
    for (unsigned i = 0; i < count; i++) pester(ports[i]);
    usleep(300000);
    printf("%u ports\n", count);
}
