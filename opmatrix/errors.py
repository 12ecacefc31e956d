"""The errors that reach users as one line and an exit status."""


class OpmatrixError(Exception):
    """A problem whose message names its cause."""

    exit_status = 2


class InputError(OpmatrixError):
    """Bad usage or a bad input file."""


class EnvironmentBroken(OpmatrixError):
    """This machine cannot do the job: no compiler, no network, a full disk."""

    exit_status = 3
