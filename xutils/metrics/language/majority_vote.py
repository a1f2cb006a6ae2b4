"""The accuracy of the most frequent of a model's sampled answers."""

from collections import Counter
from numbers import Number
from typing import Any

import numpy as np

from xutils._engine import Batch, SampleMean, built_in
from xutils._util import InputError
from xutils.backend import Array
from xutils.metrics._common.host_samples import as_list, check_is_list, unmasked_rows


@built_in("majority_vote")
class MajorityVote(SampleMean):
    """The fraction of questions whose most frequent answer is the true one, also called maj@n.

    `mean((1 if target is among the most frequent answers, else 0) / number of such answers)`

    A tie therefore earns the chance of breaking it correctly. `pred` has a list of answers for each
    question, and `target` has the true answer. Answers are strings or numbers, and are compared
    exactly. Comparing a string with a number raises an error. None or NaN marks a sample that gave
    no answer, and has no vote, but an empty string is an ordinary answer. A question without any
    answer scores 0.

    Reference: Wang et al., "Self-Consistency Improves Chain of Thought Reasoning in Language
    Models", 2023.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"maj": M.MajorityVote()})
    >>> evaluator.update([["18", "26", "18", None], ["3", "4"]], ["18", "4"])
    >>> evaluator.compute()
    {'maj': 0.75}
    """

    higher_is_better = True
    measures_on_host = True
    is_fraction = True

    def per_sample(self, batch: Batch, pred: Any, target: Any) -> Array:
        pred, target = as_list(pred), as_list(target)
        check_is_list("pred", pred)
        check_is_list("target", target)
        size, rows = unmasked_rows(batch, {"pred": pred, "target": target})
        scores = np.zeros(size)
        scores[rows] = [_score(as_list(pred[row]), as_list(target[row])) for row in rows]
        return scores


def _score(answers: Any, true: Any) -> float:
    if not isinstance(answers, (list, tuple)):
        raise InputError(
            f"pred must hold a list of answers for each question, got {answers!r:.60}: for one "
            "answer to each question, use ExactMatch"
        )
    if _is_missing(true) or not isinstance(true, (str, Number)):
        raise InputError(
            f"target must hold one string or number for each question, got {true!r:.60}"
        )
    given = [answer for answer in map(as_list, answers) if not _is_missing(answer)]
    kind, name = (str, "a string") if isinstance(true, str) else (Number, "a number")
    for answer in given:
        if not isinstance(answer, kind):  # "4" and 4 would never be equal
            raise InputError(
                f"the true answer {true!r:.60} is {name}, but pred holds {answer!r:.60}: convert "
                "both sides to one type, with None for a sample that gave no answer"
            )
    votes = Counter(given)
    most = max(votes.values(), default=None)
    return 1 / list(votes.values()).count(most) if votes[true] == most else 0.0


def _is_missing(answer: Any) -> bool:
    return answer is None or (isinstance(answer, float) and answer != answer)
