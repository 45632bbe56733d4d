/* Messages within pairs of ranks. */
#include "drawn.h"

#include <stdlib.h>

typedef enum { ROUND_TRIP, SYNCHRONOUS, PROBED, SENDRECV, EXCHANGE, STREAM, PERSISTENT } Kind;
enum { SENT = 0x3f, UNTOUCHED = 0x41, LONGEST_BURST = 64 };

static Kind kind;
static Layout layout;
static int burst, is_wild, partner, from;
static MPI_Comm comm;
static char *sent, *received;
static MPI_Request requests[2 * LONGEST_BURST];
static MPI_Status statuses[2 * LONGEST_BURST];

static const char *draw(void) {
    const char *kinds[] = {"round trip", "synchronous round trip", "probed round trip",  "sendrecv",
                           "exchange",   "stream",                 "persistent exchange"};
    kind = below(COUNT_OF(kinds));
    describe("%s of", kinds[kind]);
    int bytes = below(3) ? between(4, 1 << 21) : between(4, 64);
    layout = draw_layout(draw_element(), bytes, 1);
    burst = kind >= EXCHANGE ? between(1, bytes < 16384 ? LONGEST_BURST : 4) : 1;
    is_wild = below(4) == 0;
    describe("; %d at once%s", burst, is_wild ? "; any source" : "");
    return "messages";
}

#define OUT sent, layout.count, layout.type, partner, 0, comm
#define IN(index) received + (index) * span_of(layout), layout.count, layout.type, from, 0, comm

static void set_up(void) {
    commit(&layout);
    comm = draw_communicator();
    partner = rank ^ 1, from = is_wild ? MPI_ANY_SOURCE : partner;
    sent = filled(span_of(layout), SENT);
    received = filled(burst * span_of(layout), UNTOUCHED);
    for (int i = 0; kind == PERSISTENT && i < burst; i++)
        MPI_Recv_init(IN(i), &requests[i]), MPI_Send_init(OUT, &requests[burst + i]);
}

static void send_one(void) { kind == SYNCHRONOUS ? MPI_Ssend(OUT) : MPI_Send(OUT); }

static void receive_one(void) {
    for (int found = kind != PROBED; !found;) MPI_Iprobe(from, 0, comm, &found, statuses);
    MPI_Recv(IN(0), statuses);
}

static void run(long iterations) {
    int leads = rank < partner;
    while (iterations--) switch (kind) {
        case SENDRECV: MPI_Sendrecv(sent, layout.count, layout.type, partner, 0, IN(0), statuses); break;
        case EXCHANGE:
            for (int i = 0; i < burst; i++) MPI_Irecv(IN(i), &requests[i]);
            for (int i = 0; i < burst; i++) MPI_Isend(OUT, &requests[burst + i]);
            MPI_Waitall(2 * burst, requests, statuses);
            break;
        case STREAM:
            for (int i = 0; i < burst; i++)
                leads ? MPI_Isend(OUT, &requests[i]) : MPI_Irecv(IN(i), &requests[i]);
            MPI_Waitall(burst, requests, statuses);
            if (leads) MPI_Recv(NULL, 0, MPI_BYTE, partner, 1, comm, statuses);
            else MPI_Send(NULL, 0, MPI_BYTE, partner, 1, comm);
            break;
        case PERSISTENT:
            MPI_Startall(2 * burst, requests), MPI_Waitall(2 * burst, requests, statuses);
            break;
        default:
            if (leads) send_one(), receive_one();
            else receive_one(), send_one();
        }
}

static void tear_down(void) {
    for (int i = 0; i < burst && (kind != STREAM || rank > partner); i++)
        require(holds(layout, received + i * span_of(layout), SENT, UNTOUCHED), "wrong data");
    for (int i = 0; kind == PERSISTENT && i < 2 * burst; i++) MPI_Request_free(&requests[i]);
    free(sent), free(received), discard(&layout), release(comm);
}

const Family MESSAGES = {draw, set_up, run, tear_down};
