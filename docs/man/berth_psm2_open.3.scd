berth_psm2_open(3)

# NAME

berth_psm2_open, berth_psm2_close, berth_verbs_open, berth_verbs_close, berth_verbs_create_qp, berth_verbs_destroy_qp - native handles within the grant

# SYNOPSIS

berth_status *berth_psm2_open*(berth_job \*_job_, const berth_psm2 \*\*_psm2_);++
berth_status *berth_psm2_close*(const berth_psm2 \*_psm2_);++
berth_status *berth_verbs_open*(berth_job \*_job_, const berth_verbs \*\*_verbs_);++
berth_status *berth_verbs_close*(const berth_verbs \*_verbs_);++
berth_status *berth_verbs_create_qp*(const berth_verbs \*_verbs_, struct ibv_qp_init_attr \*_attributes_, struct ibv_qp \*\*_qp_);++
berth_status *berth_verbs_destroy_qp*(const berth_verbs \*_verbs_, struct ibv_qp \*_qp_);

# DESCRIPTION

These are for a protocol of your own. They count against the same grant as
endpoints do.

*berth_psm2_open* opens a PSM2 endpoint with the job's key, and gives its handle _ep_
and address _epid_. Ranks that share a context must all open it. Close it with
*berth_psm2_close*, and do not finalize libpsm2.

*berth_verbs_open* opens the granted device, and gives its _context_, a protection
domain _pd_, and the _port_ and _gid_index_ to use. *berth_verbs_create_qp* and
*berth_verbs_destroy_qp* are *ibv_create_qp*(3) and *ibv_destroy_qp*(3), counted.
Other objects that you create are not. *berth_verbs_close* destroys the queue pairs
that are left.

# ERRORS

*BERTH_ERR_OVER_GRANT*
	The grant has none left. *berth_last_error*(3) has the numbers.

*BERTH_ERR_EXHAUSTED*
	The device refused what the grant allows.

*BERTH_ERR_UNAVAILABLE*
	The node has no such device or library.

# THREAD SAFETY

Any thread may make these calls. *berth_psm2_open* may change the environment for a
moment, as libpsm2 does.

# SEE ALSO

*libberth*(7)
