berth-bench(1)

# NAME

berth-bench - time libberth's messages and its barrier

# SYNOPSIS

*srun --berth-pmi* [_OPTION_...] *berth-bench* latency|bandwidth|rate|barrier
\[*--size* _BYTES_] [*--iterations* _N_] [*--json*]

# DESCRIPTION

Times messages between the first and the last rank of a step, or a barrier of
all its ranks.

*--size* _BYTES_
	Of a message. The default is 1M for *bandwidth*, and otherwise 8.

*--iterations* _N_
	Round trips, messages or barriers to time.

*--json*
	Print *median_us* (one way, or one barrier), *mb_per_s* or *messages_per_s*
	as JSON.

# SEE ALSO

*berth-hello*(1), *libberth*(7), *spank_berth*(8)
