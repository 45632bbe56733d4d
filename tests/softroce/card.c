/* Preloaded, this makes Soft-RoCE claim to be a Mellanox card, with the traits that CARD lists, and
 * counts what it is asked. Only calls that are looked up with dlsym pass through it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

/* The queue pairs that a card with "few-pairs" has for each of six ranks. */
enum { FEW_PAIRS = 6 };

_Atomic long card_registrations, card_relaxed_registrations, card_queue_pairs_made, card_receives;
_Atomic long card_partition_index, card_service_level, card_traffic_class, card_vector;
_Atomic long card_timeouts, card_routes_while_polling, card_fences;

static void *library;
static _Atomic long queue_pairs;
static int events[2];
static struct ibv_device twin, *original;
static struct ibv_context *twin_context;
static int (*post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
static int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static void *look_up(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return real(handle, name);
}

#define REAL(name, ...) ((typeof(&ibv_##name))look_up(library, "ibv_" #name))(__VA_ARGS__)

static int has(const char *trait) { return strstr(getenv("CARD"), trait) != NULL; }

static struct ibv_device **get_device_list(int *count) {
    struct ibv_device **real = REAL(get_device_list, count);
    static struct ibv_device *list[3];
    twin = *(list[0] = original = real[0]);
    strcpy(twin.name, "twin0");
    list[1] = has("twins") ? &twin : NULL;
    *count = 1 + has("twins");
    return list;
}

static void free_device_list(struct ibv_device **list) {}

static int count_receive(struct ibv_srq *queue, struct ibv_recv_wr *work, struct ibv_recv_wr **bad) {
    if ((long)work->wr_id >= card_receives) card_receives = work->wr_id + 1;
    return post_srq_recv(queue, work, bad);
}

/* A card's fence goes no further, since Soft-RoCE hangs if it repeats a fenced request. */
static int count_fence(struct ibv_qp *pair, struct ibv_send_wr *work, struct ibv_send_wr **bad) {
    card_fences += (work->send_flags & IBV_SEND_FENCE) != 0;
    work->send_flags &= ~IBV_SEND_FENCE;
    return post_send(pair, work, bad);
}

static struct ibv_context *open_device(struct ibv_device *device) {
    struct ibv_context *context = REAL(open_device, original);
    if (device == &twin) twin_context = context;
    if (!events[1] && pipe2(events, O_NONBLOCK)) abort();
    context->num_comp_vectors = 2;
    post_srq_recv = context->ops.post_srq_recv;
    context->ops.post_srq_recv = count_receive;
    post_send = context->ops.post_send;
    if (!has("own-vendor")) context->ops.post_send = count_fence;
    return context;
}

void card_raise(enum ibv_event_type type) {
    struct ibv_async_event event = {.element.port_num = 1, .event_type = type};
    if (write(events[1], &event, sizeof event) < 0) abort();
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    return read(events[0], event, sizeof *event) > 0 ? 0 : REAL(get_async_event, context, event);
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
    int status = REAL(query_device, context, attributes);
    if (!has("own-vendor")) attributes->vendor_id = 0x02c9;
    if (has("few-pairs")) attributes->max_qp = 6 * (FEW_PAIRS - 2);
    if (has("no-srq")) attributes->max_srq = 0;
    return status;
}

static int query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *old) {
    struct ibv_port_attr *attributes = (void *)old;
    int status = REAL(query_port, context, port, old);
    if (has("partitions")) {
        attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
        attributes->flags = IBV_QPF_GRH_REQUIRED;
        attributes->pkey_tbl_len = 3;
    }
    return status;
}

static int query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
    static const uint16_t keys[] = {0x7fff, 0, 0x8005};
    *key = htobe16(keys[index]);
    return 0;
}

static struct ibv_mr *reg_mr(struct ibv_pd *domain, void *start, size_t length, int access) {
    card_registrations++;
    card_relaxed_registrations += (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    /* The test never unmaps what a card with "paging" registers, so pinning can stand in. */
    if (access & IBV_ACCESS_ON_DEMAND && !has("paging")) return errno = EOPNOTSUPP, NULL;
    return REAL(reg_mr, domain, start, length, access & ~IBV_ACCESS_ON_DEMAND);
}

static struct ibv_cq *create_cq(struct ibv_context *context, int entries, void *tag,
                                struct ibv_comp_channel *channel, int vector) {
    card_vector = vector;
    return REAL(create_cq, context, entries, tag, channel, 0);
}

static struct ibv_qp *create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *attributes) {
    if (has("few-pairs") && queue_pairs == FEW_PAIRS) return errno = ENOMEM, NULL;
    struct ibv_qp *pair = REAL(create_qp, domain, attributes);
    queue_pairs += pair != NULL;
    card_queue_pairs_made += pair != NULL;
    return pair;
}

static int destroy_qp(struct ibv_qp *pair) {
    queue_pairs--;
    return REAL(destroy_qp, pair);
}

/* With "slow-routes", the first two routes time out, and then the first connection to a peer. */
static struct ibv_ah *create_ah(struct ibv_pd *domain, struct ibv_ah_attr *route) {
    char thread[16];
    pthread_getname_np(pthread_self(), thread, sizeof thread);
    card_routes_while_polling += strcmp(thread, "farside-routes") != 0;
    if (has("slow-routes") && card_timeouts < 2) {
        card_timeouts++;
        usleep(200000);
        return errno = ETIMEDOUT, NULL;
    }
    return REAL(create_ah, domain, route);
}

static int modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *given, int mask) {
    struct ibv_qp_attr attributes = *given;
    attributes.pkey_index = 0;
    /* No datagram from the other port gets to a twin that is "apart". */
    attributes.qkey ^= has("apart") && pair->context == twin_context;
    /* A "hasty" card repeats a request after 4 ms, as often as it takes. */
    if (has("hasty")) attributes.timeout = 10, attributes.retry_cnt = 7;
    if (mask & IBV_QP_PKEY_INDEX) card_partition_index = given->pkey_index;
    if (mask & IBV_QP_AV) {
        if (has("slow-routes") && card_timeouts == 2 && ++card_timeouts) return ETIMEDOUT;
        card_service_level = given->ah_attr.sl;
        card_traffic_class = given->ah_attr.grh.traffic_class;
    }
    return REAL(modify_qp, pair, &attributes, mask);
}

void *dlsym(void *handle, const char *name) {
#define MOCK(function) \
    if (!strcmp(name, "ibv_" #function)) return library = handle, (typeof(&ibv_##function)){function};
    MOCK(get_device_list) MOCK(free_device_list) MOCK(open_device) MOCK(get_async_event)
    MOCK(query_device) MOCK(query_port) MOCK(query_pkey) MOCK(reg_mr) MOCK(create_cq)
    MOCK(create_qp) MOCK(destroy_qp) MOCK(create_ah) MOCK(modify_qp)
    return look_up(handle, name);
}
