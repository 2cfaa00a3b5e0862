/* A server, and a client in another step that reads its memory. Neither needs PMIx.
 *
 *     cc store.c $(pkg-config --cflags --libs berth) -o store
 *     srun -n1 ./store serve address-file &
 *     srun -n1 ./store read address-file      (once that file exists)
 */
#include <berth.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TAG_OPEN, TAG_KEY, TAG_DONE, STORED_BYTES = 16 };

static void fail(const char* why) {
    fprintf(stderr, "store: %s\n", why);
    exit(EXIT_FAILURE);
}

static void check(berth_status status) {
    if (status != BERTH_OK) fail(berth_last_error()->message);
}

static void serve(berth_endpoint* endpoint, const char* path) {
    char stored[STORED_BYTES] = "stored bytes";
    uint64_t key;
    check(berth_register(endpoint, stored, sizeof stored, BERTH_MAY_READ, &key));

    /* Whoever has the address can send to this endpoint, so only its user may read the file. */
    berth_address address;
    check(berth_get_address(endpoint, BERTH_SELF, &address));
    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (write(file, &address, sizeof address) != sizeof address || close(file) != 0)
        fail("cannot make the address file");

    /* The client's first message makes it a peer. Its read is served during the last receive. */
    berth_completion first;
    check(berth_recv(endpoint, BERTH_ANY_SOURCE, TAG_OPEN, BERTH_EXACT_TAG, NULL, 0, &first));
    check(berth_send(endpoint, first.peer, TAG_KEY, &key, sizeof key));
    check(berth_recv(endpoint, first.peer, TAG_DONE, BERTH_EXACT_TAG, NULL, 0, NULL));
    check(berth_deregister(endpoint, key, BERTH_FOREVER));
}

static void read_from_server(berth_endpoint* endpoint, const char* path) {
    berth_address address;
    const int file = open(path, O_RDONLY);
    if (read(file, &address, sizeof address) != sizeof address || close(file) != 0)
        fail("cannot read the address file");

    berth_target target = {.offset = 0};
    check(berth_add_peer(endpoint, &address, sizeof address, &target.peer));
    check(berth_send(endpoint, target.peer, TAG_OPEN, NULL, 0));
    check(berth_recv(endpoint, target.peer, TAG_KEY, BERTH_EXACT_TAG, &target.key,
                     sizeof target.key, NULL));

    char bytes[STORED_BYTES];
    const struct iovec buffer = {bytes, sizeof bytes};
    berth_event event;
    size_t count;
    check(berth_post_read(endpoint, &target, &buffer, 1, bytes, NULL));
    check(berth_wait_any(endpoint, &event, 1, &count, BERTH_FOREVER));
    check(event.status);
    printf("read '%.*s' over %s\n", STORED_BYTES, (char*)event.user,
           berth_peer_transport(endpoint, target.peer));
    check(berth_send(endpoint, target.peer, TAG_DONE, NULL, 0));
}

int main(int argc, char** argv) {
    const int serves = argc == 3 && strcmp(argv[1], "serve") == 0;
    if (!serves && (argc != 3 || strcmp(argv[1], "read") != 0))
        fail("usage: store serve|read ADDRESS-FILE");
    berth_endpoint* endpoint;
    check(berth_endpoint_open_alone(0, NULL, &endpoint));
    (serves ? serve : read_from_server)(endpoint, argv[2]);
    check(berth_endpoint_close(endpoint));
    return 0;
}
