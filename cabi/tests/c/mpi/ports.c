/* One of two jobs that meet at a port, whose name goes through a file: ports server|client FILE */
#include <arpa/inet.h>
#include <unistd.h>

#include "test.h"

enum { WORDS = 100000 };

static void talk(MPI_Comm inter, int is_server) {
    static int sent[WORDS], got[WORDS];
    int others, total;
    MPI_Comm_remote_size(inter, &others);
    MPI_Allreduce(&(int){1}, &total, 1, MPI_INT, MPI_SUM, inter);
    CHECK_EQ(total, others);
    int me;
    MPI_Comm_rank(inter, &me);
    if (me == 0) {
        for (int at = 0; at < WORDS; at++) sent[at] = 2 * at + is_server;
        MPI_Sendrecv(sent, WORDS, MPI_INT, 0, 0, got, WORDS, MPI_INT, 0, 0, inter, MPI_STATUS_IGNORE);
        for (int at = 0; at < WORDS; at++) CHECK_EQ(got[at], 2 * at + !is_server);
    }
}

/* The first ranks connect a socket of their own, which stays theirs, and join over it. */
static void join(MPI_Comm inter, int is_server) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof at;
    int end = socket(AF_INET, SOCK_STREAM, 0);
    if (is_server) {
        CHECK(!bind(end, (void *)&at, len) && !listen(end, 1) && !getsockname(end, (void *)&at, &len));
        MPI_Send(&at, len, MPI_BYTE, 0, 0, inter);
        end = accept(end, NULL, NULL);
    } else {
        MPI_Recv(&at, len, MPI_BYTE, 0, 0, inter, MPI_STATUS_IGNORE);
        CHECK(!connect(end, (void *)&at, len));
    }
    MPI_Comm pair;
    char byte;
    CHECK_EQ(MPI_Comm_join(end, &pair), MPI_SUCCESS);
    CHECK(write(end, "x", 1) == 1 && read(end, &byte, 1) == 1 && byte == 'x');
    talk(pair, is_server);
    MPI_Comm_disconnect(&pair);
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter;
    MPI_Info briefly;
    start();
    return_errors();
    MPI_Info_create(&briefly);
    MPI_Info_set(briefly, "timeout", "0.1");
    int is_server = !strcmp(argv[1], "server");
    if (is_server) {
        if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
        FAILS(MPI_Comm_accept(port, briefly, 0, WORLD, &inter), MPI_ERR_PORT);
        CHECK(rank > 0 || !symlink(port, argv[2]));
        CHECK_EQ(MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &inter), MPI_SUCCESS);
        CHECK(rank > 0 || !MPI_Close_port(port));
    } else {
        while (readlink(argv[2], port, sizeof port - 1) < 0) usleep(1000);
        char *digit = strchr(port, ':') + 1, right = *digit;
        *digit = right == '0' ? '1' : '0';
        FAILS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &inter), MPI_ERR_PORT);
        *digit = right;
        FAILS(MPI_Comm_connect("nonsense", MPI_INFO_NULL, 0, WORLD, &inter), MPI_ERR_PORT);
        CHECK_EQ(MPI_Comm_connect(port, MPI_INFO_NULL, size - 1, WORLD, &inter), MPI_SUCCESS);
    }
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_ARE_FATAL);
    talk(inter, is_server);
    if (rank == 0) join(inter, is_server);
    MPI_Comm_disconnect(&inter);
    if (!is_server) FAILS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &inter), MPI_ERR_PORT);
    return MPI_Finalize();
}
