libberth(7)

# NAME

libberth - endpoints that stay within a job step's grant

# SYNOPSIS

*#include <berth.h>*, or *<berth.hpp>* for C++20

Build with *pkg-config --cflags --libs berth*, or link CMake's *berth::berth*.

# DESCRIPTION

libberth gives each rank of a job an endpoint that reaches every other rank. A
pair of ranks uses the first transport that both have: *shm* within a node, then
*psm2*, then *verbs*. Nodes with no fabric device use *tcp*. The job needs a PMIx
server, such as those of *srun --berth-pmi*, *srun --mpi=pmix* and *mpirun*.

*berth_init*(3)
	Join the job and read the grant.

*berth_endpoint_open*(3)
	Open and close endpoints, and count what they use.

*berth_isend*(3)
	Send, receive and wait.

*berth_barrier*(3)
	Wait for all ranks.

*berth_endpoint_open_alone*(3)
	Open an endpoint with no PMIx server, and add peers by their addresses.

*berth_post_send*(3), *berth_probe*(3), *berth_wait_any*(3)
	Use 64-bit tags, vectors and probes, from an event loop of your own.

*berth_register*(3)
	Read and write a peer's memory.

*berth_psm2_open*(3)
	Take native PSM2 and verbs handles.

*berth_last_error*(3)
	Learn why a call failed.

# ENVIRONMENT

*BERTH_TRANSPORTS*
	The transports that may be used, such as _verbs_ or _shm,tcp_.

*BERTH_STALL_SECONDS*
	How long a wait lasts before it names its peers on stderr. The default is
	60, and 0 means never.

*BERTH_IDLE*
	_spin_ or _sleep_. By default a rank spins only on a CPU of its own.

*BERTH_QPS*
	A rank's queue pairs when there is no grant. It can only lower a grant.

*BERTH_ENDPOINT_QPS*
	The most that one endpoint takes of them. The default is half of those left.

*BERTH_SHM_SINGLE_COPY*
	_no_ keeps libberth from calling *process_vm_readv*(2).

*BERTH_TCP_INTERFACE*
	The interface that TCP listens on.

*BERTH_QUIET*
	_yes_ leaves out the notice that a step has no grant.

# SEE ALSO

*berth*(1), *fi_berth*(7), *spank_berth*(8), and _library.md_, _library-runtimes.md_
and _verbs.md_ in Berth's manual
