/* Preloaded, this makes Soft-RoCE claim to be a Mellanox card. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <string.h>

static int (*query_device)(struct ibv_context *, struct ibv_device_attr *);

static int query_as_card(struct ibv_context *context, struct ibv_device_attr *attributes) {
    int status = query_device(context, attributes);
    attributes->vendor_id = 0x02c9;
    return status;
}

void *dlsym(void *library, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    if (strcmp(name, "ibv_query_device")) return real(library, name);
    query_device = real(library, name);
    return query_as_card;
}
