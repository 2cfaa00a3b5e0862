berth_post_send(3)

# NAME

berth_post_send, berth_post_recv, berth_try_send - send and receive with whole envelopes and vectors of buffers

# SYNOPSIS

berth_status *berth_post_send*(berth_endpoint \*_endpoint_, const berth_envelope \*_envelope_, const struct iovec \*_parts_, size_t _count_, unsigned _flags_, void \*_user_, berth_request \*\*_request_);++
berth_status *berth_post_recv*(berth_endpoint \*_endpoint_, const berth_filter \*_filter_, const struct iovec \*_parts_, size_t _count_, void \*_user_, berth_request \*\*_request_);++
berth_status *berth_try_send*(berth_endpoint \*_endpoint_, const berth_envelope \*_envelope_, const void \*_data_, size_t _size_);

# DESCRIPTION

An envelope has a *peer*, a 64-bit *tag*, a *lane* of up to *BERTH_MAX_LANE*, and
an *immediate* that only the receiver reads. A filter matches a message from its
*source*, which may be *BERTH_ANY_SOURCE*, whose tag differs in no bit of *mask*
and whose lane differs only in *ignored_lane_bits*. The calls of *berth_isend*(3) use
lane 0, and see no tag above *BERTH_MAX_TAG*.

*berth_post_send* and *berth_post_recv* start a request, which *berth_wait_any*(3)
collects and gives _user_ back for. _request_ may be NULL. Otherwise it gets a
handle for *berth_cancel*(3) or *berth_wait*(3), which lasts until the request is collected.

The bytes are in _count_ buffers, at most *BERTH_MAX_PARTS*. The buffers are the
library's until the request is collected, but the array need not outlast the call.
More than one buffer costs a copy.

With the flag *BERTH_SYNCHRONOUS*, a send finishes only once a receive has matched it.

*berth_try_send* sends at most *BERTH_TRY_SEND_BYTES* with no request, in order with
other sends.

# ERRORS

*BERTH_PENDING*
	*berth_try_send* has sent nothing. Make progress before the next try.

*BERTH_ERR_PEER_DEAD*
	From *berth_try_send*. A posted request has such a failure in its event.

*BERTH_ERR_INVALID*
	No such peer, lane or flag, too many buffers or bytes, or a NULL argument.

*BERTH_ERR_EXHAUSTED*
	Memory or requests have run out.

# THREAD SAFETY

One thread at a time for each endpoint.

# SEE ALSO

*libberth*(7), *berth_probe*(3), *berth_wait_any*(3)
