/* Preloaded, this makes libfabric's TCP provider claim to be the one that PROVIDER names, with that
   one's traits. Where the real one would crawl or hang, it ends the process. */
#include <dlfcn.h>
#include <errno.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REQUIRE(holds, what) ((holds) ? (void)0 : (fputs(what "\n", stderr), abort()))
#define TCP "tcp;ofi_rxm"

/* Has an object use our copy of one of its tables. `real_NAME` keeps the original. */
#define TABLE(name) static struct fi_ops_##name name##_table, *real_##name
#define COPY(name, pointer) (real_##name = pointer, name##_table = *pointer, pointer = &name##_table)
TABLE(fabric);
TABLE(domain);
TABLE(mr);
TABLE(rma);
TABLE(atomic);

static typeof(&fi_getinfo) real_getinfo;
static typeof(&fi_fabric) real_open_fabric;
static typeof(&fi_version) release;

static int is(const char *provider) { return !strcmp(getenv("PROVIDER"), provider); }

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    REQUIRE(message->desc[0], "cxi maps a put's buffer in the kernel");
    return real_rma->writemsg(ep, message, flags);
}

static ssize_t read_message(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    REQUIRE(message->desc[0], "cxi maps a get's buffer in the kernel");
    return real_rma->readmsg(ep, message, flags);
}

static ssize_t fetch(struct fid_ep *ep, const struct fi_msg_atomic *message, struct fi_ioc *result,
                     void **descriptor, size_t count, uint64_t flags) {
    REQUIRE(descriptor[0], "cxi maps an atomic's result in the kernel");
    return real_atomic->readwritemsg(ep, message, result, descriptor, count, flags);
}

/* Up to libfabric 2.1, cxi maps all memory for writing. */
static int register_memory(struct fid *domain, const void *start, size_t length, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **region,
                           void *context) {
    void *page = (void *)((uintptr_t)start & -(uintptr_t)getpagesize());
    if (madvise(page, 1, MADV_POPULATE_WRITE)) return -EFAULT;
    return real_mr->reg(domain, start, length, access, offset, key, flags, region, context);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
    int status = real_domain->endpoint(domain, info, ep, context);
    if (status || !is("cxi")) return status;
    COPY(rma, (*ep)->rma)->writemsg = write_message;
    rma_table.readmsg = read_message;
    COPY(atomic, (*ep)->atomic)->readwritemsg = fetch;
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *kind, struct fid_cq **queue, void *context) {
    if (kind->wait_obj == FI_WAIT_FD && is("efa")) return -FI_ENOSYS;
    REQUIRE(kind->wait_obj == FI_WAIT_NONE || !is("psm3"), "psm3 signals only inside fi_wait");
    return real_domain->cq_open(domain, kind, queue, context);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    int status = real_fabric->domain(fabric, info, domain, context);
    if (status) return status;
    COPY(domain, (*domain)->ops)->endpoint = open_endpoint;
    domain_table.cq_open = open_queue;
    if (is("cxi")) COPY(mr, (*domain)->mr)->reg = register_memory;
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context) {
    free(attributes->prov_name);
    attributes->prov_name = strdup(TCP);
    int status = real_open_fabric(attributes, fabric, context);
    if (!status) COPY(fabric, (*fabric)->ops)->domain = open_domain;
    return status;
}

static int get_offers(uint32_t version, const char *node, const char *service, uint64_t flags,
                      const struct fi_info *hints, struct fi_info **offers) {
    REQUIRE(version >= FI_VERSION(1, 18) || version == release(), "efa turns device RDMA off");
    if (hints->fabric_attr->prov_name) return -FI_ENODATA;
    struct fi_info tcp = *hints;
    tcp.fabric_attr = &(struct fi_fabric_attr){.prov_name = TCP};
    int status = real_getinfo(version, node, service, flags, &tcp, offers);
    for (struct fi_info *offer = status ? NULL : *offers; offer; offer = offer->next) {
        free(offer->fabric_attr->prov_name);
        offer->fabric_attr->prov_name = strdup(getenv("PROVIDER"));
    }
    return status;
}

void *dlvsym(void *library, const char *name, const char *version) {
    void *found = ((typeof(&dlvsym))dlsym(RTLD_NEXT, "dlvsym"))(library, name, version);
    if (!strcmp(name, "fi_fabric")) return real_open_fabric = found, open_fabric;
    if (strcmp(name, "fi_getinfo")) return found;
    release = dlsym(library, "fi_version");
    return real_getinfo = found, get_offers;
}
