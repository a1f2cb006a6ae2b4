"""Refusing a corpus that a tool's default tokenizer cannot read.

Each sample votes, so that neither a rare foreign sample nor the batch size decides. The script is
judged by the references alone: a system that answers in the wrong script just scores low.
"""

from xutils._engine import Ambiguity, Batch
from xutils.backend import Array
from xutils.metrics.text._scripts import spell_a_letter_differently

SCRIPT, SPELLING = "votes_script", "votes_spelling"
UNSPACED = "have no spaces between their words, as in Chinese, Japanese or Thai"
_SHARE = 0.1


def of_script(problem: str, cure: str, is_stated: bool) -> dict[str, Ambiguity]:
    message = f"a tenth or more of the references, or of those in one slice, {problem}. {cure}"
    return {SCRIPT: Ambiguity(None if is_stated else message, _SHARE, by_sample=True)}


def of_spelling(tokenizer: str, is_stated: bool) -> dict[str, Ambiguity]:
    message = (
        "in a tenth or more of the samples, or of those in one slice, a letter is composed on one "
        "side and decomposed on the other, so that equal words do not match. Bring both sides to "
        f'NFC, as unicodedata.normalize does, or pass tokenize="{tokenizer}" to score them as they '
        "are"
    )
    return {SPELLING: Ambiguity(None if is_stated else message, _SHARE, by_sample=True)}


def differs_in_spelling(pred: str, references: list[str]) -> bool:
    return spell_a_letter_differently(pred, " ".join(references))


def without_votes(batch: Batch, table: Array, *questions: str) -> Array:
    """Cast the votes in a table's last columns, which are 1 where a sample cannot be read."""
    width = table.shape[1] - len(questions)
    are_all_clear = batch.weighting.is_even and not table[:, width:].any()  # as is usual
    for column, question in enumerate(questions, width):
        votes = (0, len(table)) if are_all_clear else (table[:, column], 1 - table[:, column])
        batch.vote(question, *votes)
    return table[:, :width]
