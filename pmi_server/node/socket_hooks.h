// Lets the agent stand between the PMIx library and its clients' sockets.
//
// The library offers its host no way to do three things that Berth needs. It accepts any local TCP
// connection and believes the user id that the peer claims. It tells the host nothing of a fence
// until all local ranks are in it, so the host cannot say who is missing. And some releases tell
// ranks that a failed fence succeeded. So the agent defines accept, recv, read and writev itself,
// the dynamic linker gives the library those, and they pass each call on to the C library's.
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

// Any may be null.
struct berth_socket_hooks {
    // A connection has been accepted. If this is false it is closed unread.
    bool (*admit)(int socket);
    // A thread is about to call recv, as the library does only in a client's handshake.
    void (*before_recv)(int socket);
    // A thread has read from any descriptor. A size of 0 is the end of the input, or an error.
    void (*after_read)(int descriptor, const char* bytes, size_t size);
    // A thread is about to write to any descriptor. The bytes may be changed in place.
    void (*before_writev)(int descriptor, const struct iovec* parts, int count);
};

// Before the library starts its threads.
void berth_set_socket_hooks(struct berth_socket_hooks hooks);

#ifdef __cplusplus
}
#endif
