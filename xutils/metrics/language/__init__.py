"""Metrics of language models."""

# mypy: implicit-reexport

from xutils.metrics.language.bert_score import BERTScore
from xutils.metrics.language.majority_vote import MajorityVote
from xutils.metrics.language.multiple_choice import MultipleChoice
from xutils.metrics.language.pass_at_k import PassAtK
from xutils.metrics.language.perplexity import BitsPerByte, Perplexity
