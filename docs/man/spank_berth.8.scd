spank_berth(8)

# NAME

spank_berth - Slurm plugin that reserves fabric contexts, queue pairs and cores

# SYNOPSIS

In plugstack.conf, on every node and wherever srun runs:

	optional spank_berth.so [_KEY_=_VALUE_...] [_KEY_@_PARTITION_=_VALUE_...]

# DESCRIPTION

On each node a job has a *share* of the Omni-Path (HFI) contexts and verbs queue
pairs, in proportion to its cores. Its MPI is set up to stay within that. When
there are fewer contexts than ranks, ranks share them. A share holds nothing.
Only what a user has asked for by number, a *promise*, and what is about to be
opened or is open, can keep another job waiting.

A step is *declared* if the user chose an MPI type, Berth's PMI or a resource
option for it. It gets a *grant* before it starts, on all of its nodes or none.
Every other step, and every mpirun, starts at once, and makes a *claim* when its
ranks open PSM2 or libberth.

What cannot fit ends with one message, which has an option that would work. The
plugin never drains a node.

It must be built for the Slurm release, such as 22.05, that loads it. Slurm
passes over an *optional* plugin of another release. *berth doctor* finds that.

# KEYS

A bad key is left out, and the log and *berth doctor* name it. A bad *mode*
means *observe*, and so does a line with a bad word and no *mode*. All keys
but the last four can differ by partition.

*mode*=observe|manage|enforce
	*observe* changes nothing, and records what it would do. *manage* is the
	default. *enforce* also refuses a process a context beyond what its job was
	given, which guards against mistakes and not against attackers.

*keep_free*=_N_
	Contexts on each HFI that are left for the system. The default is 0.

*max_share*=_N_
	The most ranks that Berth puts on a context by itself, up to 8. The default
	is 4, since some builds of libpsm2 crash above that. A launch that can run no
	other way may pass it, with a warning.

*max_per_job*=_N_, *max_per_user*=_N_
	Caps on the contexts on each node. They spare a job that has the whole node.

*borrow*=no|need|yes
	With *need*, the default, ranks that cannot run on their share take the least
	that they can run on, from what is idle. *no* keeps them within it. *yes* also
	allows *--hfi-quota* above the share.

*gres*=_NAME_
	A count-only GRES that stands for contexts. A job's count is then its promise,
	and Slurm queues jobs on it.

*verbs_devices*=_NAME_,...
	The devices that ranks get queue pairs on, and that other libraries are
	kept to. The default, *best*, leaves out RoCE beside InfiniBand or
	Omni-Path that is as fast, and ports of less than half the best rate.

*qps*=_N_
	Queue pairs to share out on each device. The default is the device's own limit.

*verbs_objects*=_N_
	Verbs objects on each device, shared out as limits of the rdma cgroup.

*bind*=yes|no
	Whether Berth binds the tasks of declared steps. The default is yes.

*pmi*=slurm|berth
	With *berth*, steps that may be MPI programs use Berth's PMI server by default.

*wait*=_SECONDS_
	The default of *--berth-wait*, which is 300.

*on_fault*=open|closed
	After a fault of Berth's own, a step runs unmanaged with a warning (*open*, the
	default) or, if it is declared, is refused.

*vote_timeout*=_SECONDS_
	How long srun waits for a node's vote. The default is 20.

*state_dir*=_FOLDER_
	The ledger, local to the node. The default is /run/berth.

*log*=syslog|_FILE_
	Where each decision goes, as a line of JSON. The default is syslog, with the
	tag *berth*.

*metrics*=_FILE_
	A file for node_exporter's textfile collector.

# OPTIONS OF SRUN, SBATCH AND SALLOC

Each is followed by its twin in the environment.

*--hfi-quota*=_N_, SLURM_BERTH_HFI_QUOTA
	Contexts promised to the job on each node. Above its share, it needs GRES or
	*borrow=yes*.

*--hfi-contexts*=_N_, SLURM_BERTH_HFI_CONTEXTS
	The step's contexts on each node. 0 takes none.

*--hfi-endpoints-per-task*=_N_, SLURM_BERTH_HFI_ENDPOINTS_PER_TASK
	Endpoints that each rank opens. With more than one, contexts are not shared.

*--hfi-rails*=_N_, SLURM_BERTH_HFI_RAILS
	HFIs that each rank uses.

*--verbs-qps*=_N_, SLURM_BERTH_VERBS_QPS
	The step's queue pairs on each node.

*--verbs-rails*=_N_, SLURM_BERTH_VERBS_RAILS
	Verbs devices that each rank uses: the _N_ nearest to its GPU, or else to its
	cores. The rank needs a queue pair on each, and finds their names in
	*BERTH_RANK_VERBS_RAILS*.

*--progress-cores*=_N_, SLURM_BERTH_PROGRESS_CORES
	Cores on each node, next to the device, that no rank is bound to.

*--berth-wait*=_SECONDS_, SLURM_BERTH_WAIT
	The longest wait for capacity. 0 refuses at once.

*--berth-pmi*[=yes|no], SLURM_BERTH_PMI
	Use Berth's PMI server, in place of whatever *--mpi* names.

*--berth-fabric*[=yes|no], SLURM_BERTH_FABRIC
	Run the step's MPI over Berth's libfabric provider, *fi_berth*(7). From sbatch
	or salloc it reaches mpirun too. Unless *--mpi* or *--berth-pmi* is given, it
	brings Berth's PMI server, and declares a step whose command is linked to MPI.
	If an MPI does not take the provider, one line says so. It has no effect under
	*observe* or *--berth=off*.

*--berth*=on|off|verbose, SLURM_BERTH
	*verbose* prints each node's grant or claim. *off* is not honoured under
	*enforce*.

# ENVIRONMENT

A rank of a declared step finds the path of its node's grant, as JSON, in
*BERTH_GRANT*, and the step's counts on the node in *BERTH_HFI_CONTEXTS* and
*BERTH_VERBS_QPS*. Each task gets the folder of the claim hook at the front of
*LD_LIBRARY_PATH*. For OPX, Berth also adds to *FI_HOOK*, and to
*FI_PROVIDER_PATH* if that is set. *--berth-fabric* sets each MPI's variables,
and adds to *FI_PROVIDER_PATH* and *LD_PRELOAD*.

A user may set *BERTH_STALL_SECONDS* (default 60): how long a PMI fence lasts
before stderr names the missing ranks.

# EXIT STATUS

srun, or the ranks of an mpirun, exit *75* when they are refused because the
capacity is busy, and *69* when they can never fit.

# SEE ALSO

*berth*(1), *fi_berth*(7), *spank*(8), and rollout.md and quotas.md in
/usr/share/doc/berth.
