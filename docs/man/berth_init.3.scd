berth_init(3)

# NAME

berth_init, berth_finalize, berth_rank, berth_size, berth_get_grant - join a job and read its grant

# SYNOPSIS

berth_status *berth_init*(berth_job \*\*_job_);++
berth_status *berth_finalize*(berth_job \*_job_);++
int *berth_rank*(const berth_job \*_job_);++
int *berth_size*(const berth_job \*_job_);++
const berth_grant \**berth_get_grant*(const berth_job \*_job_);

# DESCRIPTION

*berth_init* joins the job through PMIx. It keeps no device open, and waits for no
other rank. A process with no launcher is a job of one rank. Every caller in a process
gets the same job and shares its grant. *berth_finalize* undoes one *berth_init*.

*berth_get_grant* returns this rank's part of the step's grant: its PSM2 endpoints,
rails, queue pairs, verbs device and CPUs. If Slurm made no grant, _reserved_ is 0
and the figures are a modest budget taken from the devices. The structure lasts as
long as the job.

# ERRORS

*BERTH_ERR_INVALID*
	A variable cannot be read, or the last *berth_finalize* came while an
	endpoint or native handle was open.

*BERTH_ERR_UNAVAILABLE*
	The process is one of several tasks, and no PMIx server can be reached.

# THREAD SAFETY

Any thread may make these calls at any time.

# SEE ALSO

*libberth*(7)
