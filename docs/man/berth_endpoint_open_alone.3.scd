berth_endpoint_open_alone(3)

# NAME

berth_endpoint_open_alone, berth_get_address, berth_add_peer - open an endpoint with no launcher, and add peers by address

# SYNOPSIS

berth_status *berth_endpoint_open_alone*(unsigned _flags_, const char \*_transports_, berth_endpoint \*\*_endpoint_);++
berth_status *berth_get_address*(const berth_endpoint \*_endpoint_, int _peer_, berth_address \*_address_);++
berth_status *berth_add_peer*(berth_endpoint \*_endpoint_, const void \*_address_, size_t _size_, int \*_peer_);

# DESCRIPTION

*berth_endpoint_open_alone* needs no *berth_init*(3) and waits for no other process.
The endpoint stays within the process's grant or claim. _transports_, such as
"shm,tcp", takes the place of *BERTH_TRANSPORTS*, and may be NULL. Without
*BERTH_AS_RANK*, it opens PSM2 only if one of the two names it. _flags_ are:

*BERTH_AS_RANK*
	Every rank of this launch opens one. They may then share a PSM2 context, open no
	device if they are all on one node, name each other by rank, and report a stall
	together.

*BERTH_FOR_MPI*
	It carries an MPI's traffic, as *--berth-fabric* asked.

The endpoint numbers its peers as it learns of them, and is its own peer
*BERTH_SELF*. *berth_get_address* gives the address of any of them. An address holds
a secret: whoever has it can send to that endpoint, and nobody else.

*berth_add_peer* gives the number for an address, which is the same each time, and
sends nothing. The peer need not add this endpoint, because the first message
brings the sender's address with it.

Every call on an endpoint applies, except *berth_barrier*(3). A peer's death fails
no receive from any source. *berth_endpoint_close*(3) waits at most 5 s, for what
has been sent to leave.

# ERRORS

*BERTH_ERR_INVALID*
	The bytes are no address, a flag, transport or peer is unknown, or the endpoint
	is a job's.

*BERTH_ERR_UNREACHABLE*
	The two endpoints have no transport in common.

*BERTH_ERR_OVER_GRANT*
	The grant has no PSM2 endpoint, queue pair or verbs object left.

*BERTH_ERR_EXHAUSTED*, *BERTH_ERR_UNAVAILABLE*, *BERTH_ERR_SYSTEM*
	A device or library refused, is missing, or failed, or the endpoint has had
	4,194,304 peers.

# THREAD SAFETY

Any thread may open one. That may change the environment for a moment, as libpsm2
does. The other calls are for one thread at a time for each endpoint.

# SEE ALSO

*libberth*(7), *berth_endpoint_open*(3)
