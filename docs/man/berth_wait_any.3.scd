berth_wait_any(3)

# NAME

berth_wait_any, berth_idle, berth_arm - collect posted requests from a loop of your own

# SYNOPSIS

berth_status *berth_wait_any*(berth_endpoint \*_endpoint_, berth_event \*_events_, size_t _room_, size_t \*_count_, int64_t _microseconds_);++
berth_status *berth_idle*(berth_endpoint \*_endpoint_, int _sleep_);++
berth_status *berth_arm*(berth_endpoint \*_endpoint_, int \*_fd_);

# DESCRIPTION

*berth_wait_any* frees up to _room_ posted requests that have finished, oldest
first, and sets \*_count_ to their number. Each event has the request's *user* pointer
and *status*, and the message's *envelope* and whole *length*. A receive's envelope
names its source. Only the last event of a call can be a failure, and
*berth_last_error*(3) then says why. The call itself still returns *BERTH_OK*.

*berth_idle* is for a caller that has polled in vain and will poll again. If others
need the CPU it yields, or with a nonzero _sleep_ sleeps until a message comes, for
32 ms at most, or up to 1 s where many ranks share each CPU. It also lets the endpoint report a stall.

*berth_arm* gives a descriptor for *poll*(2), which becomes readable when there is
something to do or to collect, and at least once a second. Call it last before each
poll, and *berth_wait_any* with a timeout of 0 afterwards. The number never
changes. Do not read or close it.

# ERRORS

*BERTH_ERR_TIMEOUT*, *BERTH_PENDING*
	No request has finished. The second is for a timeout of 0.

*BERTH_ERR_INVALID*
	A NULL argument, or no room.

*BERTH_ERR_EXHAUSTED*, *BERTH_ERR_SYSTEM*
	*berth_arm* could not make the descriptor.

# THREAD SAFETY

One thread at a time for each endpoint.

# SEE ALSO

*libberth*(7), *berth_post_send*(3)
