berth-hello(1)

# NAME

berth-hello - check that all ranks of a job step can reach each other

# SYNOPSIS

*srun --berth-pmi* [_OPTION_...] *berth-hello*

# DESCRIPTION

Each rank opens an endpoint with libberth, inside its grant, and exchanges a
checked message with every rank. Rank 0 then prints
*ok ranks=*_N_ *transports=*_LIST_.

# EXIT STATUS

0 if every message was right, 1 after a failure, which stderr names, and 2 if it
is given arguments.

# SEE ALSO

*berth*(1), *berth-bench*(1), *libberth*(7), *spank_berth*(8)
