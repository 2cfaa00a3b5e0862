"""The lab: real Slurm daemons in private namespaces, on nodes with emulated HFIs."""


class LabError(Exception):
    """A failure that the user can act on. Its text names the cause."""
