"""Metrics of strings. They run on the host, and each equals its field's standard tool."""

# mypy: implicit-reexport

from xutils.metrics.text.answers import SQuAD
from xutils.metrics.text.entities import EntityF1
from xutils.metrics.text.summaries import ROUGE
from xutils.metrics.text.transcripts import CER, WER
from xutils.metrics.text.translations import BLEU, TER, ChrF
