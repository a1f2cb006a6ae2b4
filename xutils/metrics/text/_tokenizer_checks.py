"""Makes `compute` raise for a corpus that a metric's default tokenizer cannot read.

Unreadable samples are counted over the whole corpus, so neither a rare foreign sample nor the batch
size decides. Only the references' script is checked: output in the wrong script just scores low.
"""

from xutils._engine import Ambiguity, Batch, cast_votes
from xutils.backend import Array
from xutils.metrics.text._scripts import differ_in_normalization

SCRIPT, NFC = "votes_script", "votes_spelling"
UNSPACED = "have no spaces between their words, as in Chinese, Japanese or Thai"
_MIN_SHARE = 0.1


def script(problem: str, advice: str, explicit: bool) -> dict[str, Ambiguity]:
    """The check of the references' script. It never raises if the tokenizer is `explicit`."""
    message = f"a tenth or more of the references, or of those in one slice, {problem}. {advice}"
    return {SCRIPT: Ambiguity(None if explicit else message, _MIN_SHARE, by_sample=True)}


def nfc(tokenizer: str, explicit: bool) -> dict[str, Ambiguity]:
    """The check that both sides use one Unicode form. `tokenizer` is the default's name."""
    message = (
        "in a tenth or more of the samples, or of those in one slice, a letter is composed on one "
        "side and decomposed on the other, so that equal words do not match. Bring both sides to "
        f'NFC, as unicodedata.normalize does, or pass tokenize="{tokenizer}" to score the text '
        "unchanged"
    )
    return {NFC: Ambiguity(None if explicit else message, _MIN_SHARE, by_sample=True)}


def mixes_forms(pred: str, references: list[str]) -> bool:
    return differ_in_normalization(pred, " ".join(references))


def split_votes(batch: Batch, table: Array, *questions: str) -> Array:
    """Record the table's last columns as votes, and return the other columns.

    There is one such column for each of `questions`. It is 1 where a sample is unreadable.
    """
    width = table.shape[1] - len(questions)
    all_clear = batch.weighting.is_even and not table[:, width:].any()  # the usual case
    for column, question in enumerate(questions, width):
        votes = (0, len(table)) if all_clear else (table[:, column], 1 - table[:, column])
        cast_votes(batch, question, *votes)
    return table[:, :width]
