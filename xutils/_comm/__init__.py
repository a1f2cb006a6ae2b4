"""Communication between the processes of a job. This package does not depend on metrics."""

# mypy: implicit-reexport

from xutils._comm.communicator import Communicator, reduce_together
from xutils._comm.processes import init, is_main, peer_timeout, rank, world_size
from xutils._comm.wire import on_host
