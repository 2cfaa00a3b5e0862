// fabric_endpoints FILE...: plain libfabric, on the provider that the environment selects.
//
// Opens an endpoint for each FILE. It then prints "open=N", and closes one whenever the next FILE
// exists. On an error it prints the call that failed, and exits with 1.

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

static void check(int error, const char* call) {
    if (error == 0) return;
    printf("%s: %s\n", call, fi_strerror(-error));
    exit(1);
}

static struct fid_ep* open_endpoint(struct fid_domain* domain, struct fi_info* info) {
    struct fid_ep* endpoint = NULL;
    struct fid_av* addresses = NULL;
    struct fid_cq* completions = NULL;
    CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_MAP}, &addresses, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &completions,
                     NULL));
    CHECK(fi_endpoint(domain, info, &endpoint, NULL));
    CHECK(fi_ep_bind(endpoint, &addresses->fid, 0));
    CHECK(fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(endpoint));
    return endpoint;
}

int main(int argc, char** argv) {
    struct fi_info* hints = fi_allocinfo();
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    struct fi_info* info = NULL;
    struct fid_fabric* fabric = NULL;
    struct fid_domain* domain = NULL;
    CHECK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));

    struct fid_ep* endpoints[argc];
    for (int i = 1; i < argc; ++i) endpoints[i] = open_endpoint(domain, info);
    for (int i = 1; i < argc; ++i) {
        printf("open=%d\n", argc - i);
        fflush(stdout);
        while (access(argv[i], F_OK) != 0) usleep(50000);
        CHECK(fi_close(&endpoints[i]->fid));
    }
    return 0;
}
