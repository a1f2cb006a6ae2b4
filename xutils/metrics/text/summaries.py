"""ROUGE, as Google's rouge-score computes it."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, field
from typing import Any

from xutils._engine import READ_AS, Ambiguity, Batch, SampleMean, built_in
from xutils._util import InputError, require
from xutils.backend import Array
from xutils.metrics.text import _tokenizer_checks as checks
from xutils.metrics.text._inputs import references_of, score_table, text_of
from xutils.metrics.text._lcs import lcs_indices
from xutils.metrics.text._ngrams import f_measure, matches, word_ngrams
from xutils.metrics.text._scripts import needs_more_than_ascii, words_of

_KEYS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_WORD = re.compile("[a-z0-9]+")
_MAX_UNSTEMMED = 3

Sentences = list[list[str]]


@built_in("rouge")
class ROUGE(SampleMean):
    """ROUGE of summaries: `rouge1`, `rouge2`, `rougeL` and `rougeLsum`, from 0 to 1.

    Each score is the mean F-measure, `mean(2 * shared / (predicted + true))`. `rouge1` counts
    words and `rouge2` bigrams. For `rougeL`, `shared` is the length of the longest common
    subsequence. `rougeLsum` unites such subsequences over sentences, which newlines separate.

    Each target is a string or a list of references. Each score takes its best reference.

    The default tokenizer cannot read a reference that is mostly in a script other than Latin, or
    that is in a language with accents. A reference counts as the latter if, apart from names, it
    has two or more different accented words, and if it has fewer common English words than accented
    ones. English text with "Beyoncé" or "café" in it therefore gets rouge-score's result.

    Reference: Lin, "ROUGE: A Package for Automatic Evaluation of Summaries", 2004. It equals
    Google's rouge-score.

    Args:
        stem: Whether to apply NLTK's Porter stemmer, as most papers do.
        tokenize: "ascii" is rouge-score's tokenizer, which keeps only a to z and the digits.
            "unicode" keeps the letters and digits of any script, with their accents and vowel
            signs, in NFC. In a script without spaces, it makes each letter a token. Both ignore
            case. A function gets each line in its original case, and returns a list of strings.
            None acts as "ascii", but raises an error for a corpus that needs other letters.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"rouge": M.ROUGE(stem=True)})
    >>> evaluator.update(["Cats sleep."], ["A cat sleeps."])
    >>> round(evaluator.compute()["rouge/rouge1"], 3)
    0.8
    """

    stem: bool = False
    _: KW_ONLY
    tokenize: str | Callable[[str], Iterable[str]] | None = field(
        default=None, metadata={READ_AS: "ascii"}
    )

    higher_is_better = True
    measures_on_host = True
    is_fraction = True

    def check_options(self) -> None:
        if self.tokenize not in (None, "ascii", "unicode") and not callable(self.tokenize):
            raise InputError(
                f'tokenize must be "ascii", "unicode" or a function, got {self.tokenize!r:.60}'
            )
        require("rapidfuzz", "text")
        if self.stem:
            _stemmer()

    def result_keys(self) -> tuple[str, ...]:
        return _KEYS

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        problem = "are in a language with letters beyond a to z, which rouge-score drops"
        advice = 'Pass tokenize="unicode" or a function; or "ascii" to drop those letters anyway'
        explicit = self.tokenize is not None
        return checks.script(problem, advice, explicit) | checks.nfc("ascii", explicit)

    def per_sample(self, batch: Batch, pred: Any, target: Any) -> dict[str, Array]:
        def best(pred: Any, target: Any) -> list[float]:
            text, references = text_of("pred", pred), references_of(target)
            summary = self._sentences(text)
            scores = [_f_measures(summary, self._sentences(ref)) for ref in references]
            is_foreign = any(map(needs_more_than_ascii, references))
            votes = is_foreign, checks.mixes_forms(text, references)
            return [*map(max, zip(*scores, strict=True)), *votes]

        table = score_table(batch, pred, target, len(_KEYS) + 2, best)
        table = checks.split_votes(batch, table, checks.SCRIPT, checks.NFC)
        return dict(zip(_KEYS, table.T, strict=True))

    def _sentences(self, text: str) -> Sentences:
        sentences = [words for line in text.split("\n") if line and (words := self._words(line))]
        return [list(map(_stemmer(), words)) for words in sentences] if self.stem else sentences

    def _words(self, line: str) -> list[str]:
        if not callable(self.tokenize):
            return (words_of if self.tokenize == "unicode" else _WORD.findall)(line.lower())
        tokens = self.tokenize(line)
        if isinstance(tokens, Iterable) and not isinstance(tokens, (str, Mapping)):
            tokens = list(tokens)
            if all(isinstance(token, str) for token in tokens):
                return tokens
        raise InputError(
            f"tokenize must give a list of strings, as str.split does, got {tokens!r:.60}"
        )


@functools.cache
def _stemmer() -> Callable[[str], str]:
    stem = require("nltk.stem.porter", "text").PorterStemmer().stem
    return functools.lru_cache(2**16)(lambda w: stem(w) if len(w) > _MAX_UNSTEMMED else w)


def _f_measures(summary: Sentences, reference: Sentences) -> list[float]:
    from rapidfuzz.distance.LCSseq import similarity

    words, true = (list(itertools.chain.from_iterable(text)) for text in (summary, reference))
    rouge_n = [
        f_measure(matches(grams, true_grams), len(grams), len(true_grams))
        for grams, true_grams in zip(word_ngrams(words, 2), word_ngrams(true, 2), strict=True)
    ]
    longest = union = similarity(words, true)
    if len(summary) > 1 or len(reference) > 1:
        found = [
            sentence[index]
            for sentence in reference
            for index in set().union(*[lcs_indices(sentence, other) for other in summary])
        ]
        union = matches(found, words)
    return [*rouge_n, *[f_measure(n, len(words), len(true)) for n in (longest, union)]]
