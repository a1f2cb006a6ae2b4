"""Numbered checkpoints of a run, from one process or several."""

# mypy: implicit-reexport

from xutils._util import publish
from xutils.serialization.checkpoint.background import Background
from xutils.serialization.checkpoint.checkpointer import Checkpointer
from xutils.serialization.checkpoint.claim import Claim
from xutils.serialization.checkpoint.folder import MAIN_FILE, StepFolder
from xutils.serialization.checkpoint.retention import Ranking, Retention
from xutils.serialization.checkpoint.writer import StepWriter

publish("xutils.serialization", Background, Claim, Ranking, Retention, StepFolder, StepWriter)
