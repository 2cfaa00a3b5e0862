berth_barrier(3)

# NAME

berth_barrier - wait for every rank

# SYNOPSIS

berth_status *berth_barrier*(berth_endpoint \*_endpoint_, int64_t _microseconds_);

# DESCRIPTION

It returns when every rank has called it on this endpoint. Messages move meanwhile.
*BERTH_FOREVER* is the timeout that never ends.

# ERRORS

*BERTH_ERR_TIMEOUT*
	The error names the ranks awaited. The next call goes on with the same
	barrier.

*BERTH_ERR_PEER_DEAD*
	A rank is gone. Every later barrier on this endpoint fails too.

# THREAD SAFETY

One thread at a time for each endpoint.

# SEE ALSO

*libberth*(7)
