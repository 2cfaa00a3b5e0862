berth_probe(3)

# NAME

berth_probe, berth_post_claimed - look at a message before receiving it

# SYNOPSIS

berth_status *berth_probe*(berth_endpoint \*_endpoint_, const berth_filter \*_filter_, berth_event \*_found_, berth_message \*\*_claim_);++
berth_status *berth_post_claimed*(berth_endpoint \*_endpoint_, berth_message \*_message_, const struct iovec \*_parts_, size_t _count_, void \*_user_, berth_request \*\*_request_);

# DESCRIPTION

*berth_probe* makes progress, and describes in \*_found_ the envelope and length of the
message that a receive with _filter_ would take now. It does not wait.

If _claim_ is not NULL, no other receive or probe will see that message. It must
then be given, once, to *berth_post_claimed*, which receives it as
*berth_post_recv*(3) would. With no buffer, that discards it.

# ERRORS

*BERTH_PENDING*
	No such message has come.

*BERTH_ERR_PEER_DEAD*
	The filter's source has gone, and left no such message.

*BERTH_ERR_INVALID*
	No such peer or lane, or _message_ is not a claimed one of this endpoint.

*BERTH_ERR_EXHAUSTED*
	Memory or requests have run out. The message is still claimed.

# THREAD SAFETY

One thread at a time for each endpoint.

# SEE ALSO

*libberth*(7), *berth_post_send*(3)
