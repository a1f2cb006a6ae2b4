"""Seeds, named random streams, and the random state of a program and of its data loader."""

from xutils._util import publish
from xutils.seeding.draws import DrawLog
from xutils.seeding.generators import (
    fixed_seed_worker,
    generator,
    get_state,
    seed_worker,
    set_seed,
    set_state,
)
from xutils.seeding.loader import ResumableLoader

__all__ = [
    "ResumableLoader",
    "fixed_seed_worker",
    "generator",
    "get_state",
    "seed_worker",
    "set_seed",
    "set_state",
]

publish(__name__, DrawLog)
