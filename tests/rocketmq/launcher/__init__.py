"""The parts of the `cluster` command."""

VERSIONS = ("5.5.0", "4.9.7")
LOOPBACK = "127.0.0.1"
CLUSTER_NAME = "test-cluster"


class Failure(Exception):
    """A failure whose message is all that the user needs."""
