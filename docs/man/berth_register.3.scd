berth_register(3)

# NAME

berth_register, berth_deregister, berth_post_read, berth_post_write, berth_post_atomic - read and write a peer's memory

# SYNOPSIS

berth_status *berth_register*(berth_endpoint \*_endpoint_, void \*_start_, size_t _size_, unsigned _flags_, uint64_t \*_key_);++
berth_status *berth_deregister*(berth_endpoint \*_endpoint_, uint64_t _key_, int64_t _microseconds_);++
berth_status *berth_post_read*(berth_endpoint \*_endpoint_, const berth_target \*_target_, const struct iovec \*_parts_, size_t _count_, void \*_user_, berth_request \*\*_request_);++
berth_status *berth_post_write*(berth_endpoint \*_endpoint_, const berth_target \*_target_, const struct iovec \*_parts_, size_t _count_, void \*_user_, berth_request \*\*_request_);++
berth_status *berth_post_atomic*(berth_endpoint \*_endpoint_, const berth_target \*_target_, const berth_atomic \*_atomic_, void \*_before_, void \*_user_, berth_request \*\*_request_);

# DESCRIPTION

*berth_register* lets every peer that knows the key use those bytes, as
*BERTH_MAY_READ* and *BERTH_MAY_WRITE* in _flags_ allow. It sets \*_key_ to a random
one, or with *BERTH_OWN_KEY* takes the caller's. Nothing is pinned.

*berth_deregister* denies further requests, and waits for those under way.

The other calls post a request as *berth_post_send*(3) does. A target is a *peer*, a
*key*, and an *offset* from the region's start. The target's endpoint serves requests
while some call on it is running. Those of one endpoint take effect in the order
posted, and each finishes once it has.

An atomic's *op* is *BERTH_ATOMIC_READ*, *BERTH_ATOMIC_SWAP*,
*BERTH_ATOMIC_COMPARE_SWAP*, *BERTH_ATOMIC_ADD*, *BERTH_ATOMIC_AND*, *BERTH_ATOMIC_OR* or
*BERTH_ATOMIC_XOR*. All but the first need both rights. It works on an aligned integer
whose *width* is 4 or 8 bytes, and is atomic with the target's own atomic
instructions too. _before_ gets the old value, and may be NULL.

# ERRORS

*BERTH_ERR_DENIED*
	In an event: the request was not wholly within a region that allows it, or its
	integer is not aligned. Nothing has changed.

*BERTH_ERR_PEER_DEAD*
	In an event: the target has gone.

*BERTH_ERR_TIMEOUT*
	From *berth_deregister*: the bytes are still in use. Call it again.

*BERTH_ERR_INVALID*
	The key is taken or unknown, no such peer, flag, operation or width, or a NULL
	argument.

*BERTH_ERR_EXHAUSTED*
	Memory, requests or regions have run out.

# THREAD SAFETY

One thread at a time for each endpoint.

# SEE ALSO

*libberth*(7), *berth_wait_any*(3)
