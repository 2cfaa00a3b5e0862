berth_last_error(3)

# NAME

berth_last_error, berth_status_name, berth_version - why a call failed

# SYNOPSIS

const berth_error \**berth_last_error*(void);++
const char \**berth_status_name*(berth_status _status_);++
const char \**berth_version*(void);

# DESCRIPTION

*berth_last_error* describes the calling thread's latest failure, until its next one.
It has the _status_ and a _message_ for a person, which names the cause and, where
there is one, an option that would help.

With *BERTH_ERR_OVER_GRANT* it also has the numbers: _requested_ more of _resource_
were needed while _in_use_ of _granted_ were taken.

*berth_status_name* gives a status's name in C, and *berth_version* the library's
version.

# THREAD SAFETY

Any thread may make these calls. Each thread has its own last error.

# SEE ALSO

*libberth*(7)
