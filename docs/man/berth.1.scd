berth(1)

# NAME

berth - plan, show and check fabric reservations for Slurm job steps

# SYNOPSIS

*berth plan* [*--ranks* _N_] [*--hostfile* _FILE_] [_OPTION_...]++
*berth status* [*--json* | *--brief*]++
*berth explain* _JOB_[._STEP_] [_LOG_...]++
*berth report* [*--since* _TIME_] [*--until* _TIME_] [*--all*] [_LOG_...]++
*berth doctor* [*--quiet*] [*--skip* | *--only* _CHECK_,...] [_OPTION_...]++
*berth inventory*++
*berth stacks* _JOB_[._STEP_] [*--timeout* _SECONDS_]

# DESCRIPTION

Berth counts Omni-Path contexts, verbs queue pairs and cores for each job step.
*spank_berth*(8) describes the plugin that does so. This command shows what it
would decide, what it holds and what it decided. None of it needs root.

A _declared_ step is one for which the user chose an MPI type, Berth's PMI or one
of Berth's resource options. It gets a _grant_ before it starts. The ranks of an
mpirun, or of any other step, are a _launch_, which gets a _claim_ on each node
when it opens PSM2 or libberth. A _promise_ is what a user asked for, and is held
whether it is open or not.

Every subcommand takes these options:

*--json*
	Print one JSON object with a *version*. Later releases may add fields.

*--plugstack* _FILE_
	Read _FILE_ in place of the site's plugstack.conf.

*-h*, *--help*
	List the options.

*berth --version* prints the release.

# PLAN

Runs the plugin's planner, with the site's policy, for a declared step in a job
that has its nodes to itself. It draws each kind of node, with the ranks of its
cores, GPUs and devices, and names nodes that lack the others' fabric. It states
what is promised, what an mpirun with the same ranks would claim, the most ranks
that fit and what limits them. It ends with all that it assumed.

An mpirun may put more than *max_share* ranks on a context, so it can fit where
the step does not. The exit status goes by the step.

While Slurm's controller is down, it plans from _berth-nodes.json_.

*-n*, *--ranks* _N_
	Ranks in all. They are spread evenly, up to one for each core and then up to
	each node's limit. Without hosts or *--nodes*, the step has one node.

*--hostfile* _FILE_
	Hosts in Slurm's (*n0\*4*), Open MPI's (*n0 slots=4*) or Hydra's (*n0:4*)
	form. A host without a count has one rank. *-* is standard input.

*-w*, *--nodelist* _HOSTS_
	Hosts such as *n[0-3],io*.

*-N*, *--nodes* _N_
	That many nodes like this machine, or like *--topology*. On a login node, they
	are like the node of the partition that takes the fewest ranks.

*--topology* _FILE_
	Take every node to be this machine, as *lstopo --of xml* wrote it.

*--inventory* _FILE_
	Take the nodes from their lines of *berth inventory*. A host's name may then be
	that of any of a node's addresses, on any network.

*--contexts* _N_, *--hfis* _N_, *--qps* _N_
	Each HFI's contexts, each node's HFIs, and each device's queue pairs.

*--gpus-per-task* _N_
	Take each rank to have the _N_ GPUs nearest to its cores. The default is 1, or
	0 where the ranks outnumber the GPUs and some socket has none.

*-p*, *--partition* _NAME_
	Plan for this partition, in place of the default one.

*--no-slurm*
	Ask nothing of Slurm's controller or of the resolver.

*--write-hostfile* _FILE_, *--format* slurm|openmpi|hydra
	If the step fits, write it as a hostfile. Slurm's form is the default.

It also takes Berth's options of srun, and their twins in the environment:
*--hfi-quota*, *--hfi-contexts*, *--hfi-endpoints-per-task*, *--hfi-rails*,
*--verbs-qps*, *--verbs-rails*, *--progress-cores*, *--berth-fabric*,
*--berth-wait*, *--berth-pmi* and *--berth*.
The last three do not change a plan.

# STATUS

Shows what is promised, granted, claimed and open on each of this node's devices.
Then it lists jobs' promises, steps' grants, launches' claims, the waiters in
their order, and the processes that have an HFI open without a grant or a claim.
Root sees all such processes, and a user sees their own.

*--brief*
	Print one line for each device, starting with the node's name.

# EXPLAIN AND REPORT

*explain* says what was decided for a job's steps and launches on each node, and
why. *report* sums up many decisions. Under *mode=observe* both say what would
have happened.

A _LOG_ is a file of decisions, or text from syslog or the journal, from any
number of nodes. *-* is standard input. Without one, this machine's log is read,
with its rotations. _JOB_ may be a task of an array, such as *812_5*.

Root can gather the nodes' logs, from busy nodes too:

```
srun -Q -Z -w NODES --berth=off --hfi-quota=0 journalctl -o cat -t berth _UID=0
```

*--log* _LOG_
	The same as naming _LOG_.

*--since* _TIME_, *--until* _TIME_
	A local time such as *2026-03-01* or *"2026-03-01 23:10"*, or an age such as
	*90m*, *12h* or *7d*.

*--all*
	List every step, launch and device, not ten of each.

# DOCTOR

Checks this node and its configuration, and gives a fix for each problem. It
opens no device and asks nothing of the controller. As root it also rewrites the
metrics file.

It also compares the nodes in _berth-nodes.json_, and names any with fewer
contexts or live ports than most, a slower link, another subnet or another name
for a device. It names an interface that has the same address on several nodes.

*--inventory* _FILE_
	Compare the nodes in _FILE_.

*-q*, *--quiet*
	Print only warnings and errors.

*--errors-only*
	Print only errors, and exit 0 if there are none.

*--skip* _CHECK_,..., *--only* _CHECK_,...
	Leave out these, or all but these: *plugstack*, *policy*, *plugin*, *hook*,
	*devices*, *contexts*, *gres*, *preempt*, *oversubscribe*, *ports*,
	*controller*, *memlock*, *ledger*, *log*, *metrics*, *nodes* and *addresses*.

# INVENTORY

Prints this node's cores, GPUs, devices and network addresses as one line of JSON,
for *plan* and *doctor*.

# STACKS

Reads the stack of each rank of one of your running jobs, under srun or any
mpirun, and groups the ranks that are in the same place, smallest group first. It
also names ranks that have exited or are stopped, and nodes that do not answer.
_JOB_ may be a task of an array, or any component of a heterogeneous job.

It runs a step named *berth-stacks* on the job's nodes, which overlaps the others
and takes no contexts. A rank is held only while the top of its stack is copied.
That needs the right to *ptrace*(2) it, and where that is refused, the output says
why and what to do. No server is asked for symbols.

*--timeout* _SECONDS_
	Give up on the nodes that are left once none has spoken for this long, and on
	a rank whose memory or files take this long. The default is 15.

# EXIT STATUS

*0*
	Success. The step fits, the node is healthy, or a stack was read.

*1*
	An input could not be used, *explain* found no decision, or *stacks* read no
	stack. From *doctor*, there is a warning.

*2*
	From *doctor*, there is an error.

*64*
	The arguments are wrong.

*69*
	From *plan*, the step does not fit.

# FILES

_slurm.conf_
	Found through *SLURM_CONF*, or in etc or etc/slurm under srun's prefix, or in
	/etc/slurm, /etc/slurm-llnl or /run/slurm/conf. It leads to plugstack.conf. On
	a configless machine that has none, set *SLURM_CONF_SERVER* for *plan*.

_berth-nodes.json_
	Beside slurm.conf. The default of *--inventory*.

# SEE ALSO

*spank_berth*(8), *srun*(1), and commands.md in /usr/share/doc/berth.
