"""What a framework must provide, the portable defaults, and how a backend is found."""

from xutils.backend.arrays import Array, Arrays
from xutils.backend.collectives import Collectives
from xutils.backend.lookup import Backend, arrays_for, arrays_like, backend_for, imported_backends
from xutils.backend.models import Models
from xutils.backend.random import Random
from xutils.backend.shards import Shards
from xutils.backend.states import States
from xutils.backend.training import Training

__all__ = [
    "Array",
    "Arrays",
    "Backend",
    "Collectives",
    "Models",
    "Random",
    "Shards",
    "States",
    "Training",
    "arrays_for",
    "arrays_like",
    "backend_for",
    "imported_backends",
]
