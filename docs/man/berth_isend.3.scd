berth_isend(3)

# NAME

berth_isend, berth_irecv, berth_send, berth_recv, berth_test, berth_wait, berth_wait_all, berth_cancel, berth_progress - send and receive tagged messages

# SYNOPSIS

berth_status *berth_isend*(berth_endpoint \*_endpoint_, int _peer_, uint64_t _tag_, const void \*_data_, size_t _size_, berth_request \*\*_request_);++
berth_status *berth_irecv*(berth_endpoint \*_endpoint_, int _source_, uint64_t _tag_, uint64_t _mask_, void \*_buffer_, size_t _size_, berth_request \*\*_request_);++
berth_status *berth_send*(berth_endpoint \*_endpoint_, int _peer_, uint64_t _tag_, const void \*_data_, size_t _size_);++
berth_status *berth_recv*(berth_endpoint \*_endpoint_, int _source_, uint64_t _tag_, uint64_t _mask_, void \*_buffer_, size_t _size_, berth_completion \*_completion_);++
berth_status *berth_test*(berth_endpoint \*_endpoint_, berth_request \*\*_request_, berth_completion \*_completion_);++
berth_status *berth_wait*(berth_endpoint \*_endpoint_, berth_request \*\*_request_, int64_t _microseconds_, berth_completion \*_completion_);++
berth_status *berth_wait_all*(berth_endpoint \*_endpoint_, size_t _count_, berth_request \*\*_requests_, int64_t _microseconds_, berth_completion \*_completions_);++
berth_status *berth_cancel*(berth_endpoint \*_endpoint_, berth_request \*_request_);++
berth_status *berth_progress*(berth_endpoint \*_endpoint_);

# DESCRIPTION

*berth_isend* and *berth_irecv* start a request. Its buffer is the library's until
the request has been collected. *berth_send* and *berth_recv* also wait for it. A
send may not finish until its receive has started.

A receive matches a message from _source_, which may be *BERTH_ANY_SOURCE*, whose tag
differs from _tag_ in no bit of _mask_. *BERTH_EXACT_TAG* compares all bits and
*BERTH_ANY_TAG* none. Tags go up to *BERTH_MAX_TAG*. Of two messages from one rank
that it matches, a receive takes the one sent first.

*berth_test*, *berth_wait* and *berth_wait_all* collect finished requests: they free
them, set the handles to NULL, and fill in the completions, if given, with the
status, peer, tag and the message's whole length. *BERTH_FOREVER* is the timeout
that never ends, and a negative one counts as 0. *berth_wait_all* counts a NULL
handle as OK, collects all requests or none, and returns the status of the first that failed.

*berth_cancel* ends a receive that no message has matched. Any other request goes
on. Either way the request must still be collected.

Messages move only during calls on the endpoint. *berth_progress* is for a rank with
nothing to wait for.

# ERRORS

*BERTH_PENDING*, *BERTH_ERR_TIMEOUT*
	From a test and a wait: the request is still in flight.

*BERTH_ERR_TRUNCATED*
	The buffer holds only the beginning of the message.

*BERTH_ERR_CANCELLED*
	The receive was cancelled.

*BERTH_ERR_PEER_DEAD*
	The peer has died, or is on this node and has closed its endpoint. For a receive from any source,
	some rank died while it was pending, or no other rank is left.

*BERTH_ERR_INVALID*
	No such rank, a tag that is too large, or a NULL argument.

*BERTH_ERR_EXHAUSTED*
	Memory, file descriptors or requests have run out.

# THREAD SAFETY

One thread at a time for each endpoint. Different endpoints are independent.

# SEE ALSO

*libberth*(7)
