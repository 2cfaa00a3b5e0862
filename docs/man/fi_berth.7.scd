fi_berth(7)

# NAME

fi_berth - Berth's libfabric provider

# SYNOPSIS

*srun --berth-fabric* _program_

*FI_PROVIDER=berth FI_PROVIDER_PATH=*_libdir_*/berth/fabric* _program_

# DESCRIPTION

The provider *berth*, in _libberth-fi.so_, carries a libfabric program's traffic
over *libberth*(7): shared memory within a node, and PSM2, verbs or TCP between
nodes. A process stays within its step's grant or claim, however many peers and
endpoints it has.

It is offered only where *FI_PROVIDER*, or the _prov_name_ of a program's hints,
names it. *--berth-fabric* does that for Open MPI, MPICH, MVAPICH and Intel MPI.
Intel MPI's libfabric needs the provider's folder first in *FI_PROVIDER_PATH*.

# SUPPORTED FEATURES

Endpoints
	*FI_EP_RDM*, with one transmit and one receive context.

Capabilities
	*FI_MSG*, *FI_TAGGED*, *FI_RMA*, *FI_ATOMIC*, *FI_MULTI_RECV*,
	*FI_DIRECTED_RECV*, *FI_SOURCE*, *FI_LOCAL_COMM* and *FI_REMOTE_COMM*. No
	mode bit is needed.

Messages
	Tags and remote CQ data have 64 bits. *FI_PEEK*, *FI_CLAIM* and *FI_DISCARD*
	work. A send completes when its buffer may be used again, or with
	*FI_MATCH_COMPLETE* when a receive has matched it. Receives can be
	cancelled.

One-sided operations
	Keys are the program's, and an address is an offset in its region. An
	operation completes when it has taken effect. Atomics work on one integer of
	32 or 64 bits, with *FI_SUM*, *FI_BAND*, *FI_BOR*, *FI_BXOR*,
	*FI_ATOMIC_READ*, *FI_ATOMIC_WRITE* and *FI_CSWAP*.

Order
	Messages to one peer keep their order, and so do one-sided operations. One
	kind may pass the other.

Threads and progress
	*FI_THREAD_SAFE* and *FI_PROGRESS_MANUAL*. Reading any completion queue or
	counter moves every endpoint of the process. Where others need the CPU, a
	read that finds nothing may yield, or sleep for up to 32 ms, or 1 s where
	many ranks share each CPU.

Waiting
	*FI_WAIT_NONE*, *FI_WAIT_UNSPEC*, *FI_WAIT_YIELD* and *FI_WAIT_FD*.

# LIMITATIONS

There are no connected, scalable or shared endpoints, no addresses from a node
and service, no device memory, no triggered or collective operations, no remote
CQ data on a write, and no counters of remote accesses. *FI_FENCE*,
*FI_TRANSMIT_COMPLETE* and *FI_DELIVERY_COMPLETE* do not delay a send.

Closing an endpoint does not withdraw its sends. Keep their buffers until they
complete, or the last domain has closed. The same holds for a read, and for a
receive that has been matched, if its peer does not finish it within 5 s.

*fi_getinfo*(3) gives no source address. Use *fi_getname*(3).

A process may have 32 endpoints open. Its domains share one space of keys, and a
region can be reached through any of its endpoints. At most 192 bytes can be
injected. With 16,384 one-sided operations in flight, the next gives *-FI_EAGAIN*.

An endpoint's name holds a secret. Whoever has it can send to that process.

# ENVIRONMENT

Those of *libberth*(7), such as *BERTH_TRANSPORTS* and *BERTH_STALL_SECONDS*.

# SEE ALSO

*libberth*(7), *spank_berth*(8), *fi_provider*(7), and _fabric.md_ and
_fabric-tests.md_ in Berth's manual.
