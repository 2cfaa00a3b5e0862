// The checked forms of read and recv are inline definitions, which these would clash with.
#undef _FORTIFY_SOURCE
#include "pmi_server/node/socket_hooks.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

// The definition that this one hides. Threads that race here store the same address.
#define NEXT(name)                         \
    static __typeof__(name)* _Atomic next; \
    if (next == NULL) next = dlsym(RTLD_NEXT, #name)

static struct berth_socket_hooks active;

void berth_set_socket_hooks(struct berth_socket_hooks hooks) {
    active = hooks;
}

EXPORTED int accept(int listener, __SOCKADDR_ARG address, socklen_t* size) {
    const int socket = accept4(listener, address, size, SOCK_CLOEXEC);
    if (socket < 0 || active.admit == NULL || active.admit(socket)) return socket;
    close(socket);
    // All releases go on listening after this error. Most close the listener on ECONNABORTED.
    errno = EAGAIN;
    return -1;
}

EXPORTED ssize_t recv(int socket, void* bytes, size_t size, int flags) {
    NEXT(recv);
    if (active.before_recv != NULL) active.before_recv(socket);
    return next(socket, bytes, size, flags);
}

EXPORTED ssize_t read(int descriptor, void* bytes, size_t size) {
    NEXT(read);
    const ssize_t got = next(descriptor, bytes, size);
    const int error = errno;
    if (active.after_read != NULL && (got >= 0 || (error != EAGAIN && error != EINTR))) {
        active.after_read(descriptor, bytes, got < 0 ? 0 : (size_t)got);
    }
    errno = error;
    return got;
}

EXPORTED ssize_t writev(int descriptor, const struct iovec* parts, int count) {
    NEXT(writev);
    if (active.before_writev != NULL) active.before_writev(descriptor, parts, count);
    return next(descriptor, parts, count);
}
