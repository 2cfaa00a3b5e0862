berth_endpoint_open(3)

# NAME

berth_endpoint_open, berth_endpoint_close, berth_endpoint_abandon, berth_transports, berth_peer_transport, berth_get_counters - open an endpoint to every rank

# SYNOPSIS

berth_status *berth_endpoint_open*(berth_job \*_job_, berth_endpoint \*\*_endpoint_);++
berth_status *berth_endpoint_close*(berth_endpoint \*_endpoint_);++
void *berth_endpoint_abandon*(berth_endpoint \*_endpoint_);++
const char \**berth_transports*(const berth_endpoint \*_endpoint_);++
const char \**berth_peer_transport*(const berth_endpoint \*_endpoint_, int _peer_);++
berth_status *berth_get_counters*(const berth_job \*_job_, berth_endpoint \*_endpoint_, berth_counters \*_counters_, size_t _size_);

# DESCRIPTION

Every rank opens and closes its endpoints in the same order, and those in the same place in each
order belong together. Opening succeeds in all ranks or in none. Other endpoints
move no messages meanwhile. Peers are connected later, when they are first used.

*berth_endpoint_close* delivers what finished sends have left buffered and drops
unfinished requests. Unless the job uses only shared memory, it waits for every
rank. It frees the endpoint whatever it returns.

*berth_endpoint_abandon* frees it and waits for no other rank. It is for a rank that
is giving up: what it has sent may be lost, and the launcher will count its exit
as a death.

*berth_transports* lists the job's transports, such as "shm,psm2", or is "self" in
a job of one rank. *berth_peer_transport* names the one that reaches _peer_, or
returns NULL if there is no such rank.

*berth_get_counters* fills in what the process and the endpoint are using. _size_
is the size of \*_counters_. Either _job_ or _endpoint_ may be NULL.

# ERRORS

*BERTH_ERR_OVER_GRANT*
	A rank's grant has no PSM2 endpoint, queue pair or verbs object left.

*BERTH_ERR_EXHAUSTED*, *BERTH_ERR_UNAVAILABLE*, *BERTH_ERR_SYSTEM*
	A rank's device or library refused, is missing, or failed.

*BERTH_ERR_UNREACHABLE*
	Two ranks have no transport in common.

*BERTH_ERR_PEER_DEAD*
	A rank died first.

# THREAD SAFETY

One thread at a time opens or closes endpoints. Opening may change the environment
for a moment, as libpsm2 does, so no other thread should read it then.
*berth_get_counters* counts as a use of the endpoint. Any thread may ask for the
transports.

# SEE ALSO

*libberth*(7)
