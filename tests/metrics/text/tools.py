"""The standard tools, made to take what our metrics take and to give what they give."""

from types import SimpleNamespace

import jiwer
import numpy as np
import sacrebleu
import seqeval.scheme
from rouge_score.rouge_scorer import RougeScorer
from seqeval.metrics import classification_report

ROUGES = ("rouge1", "rouge2", "rougeL", "rougeLsum")
COUNTS = ("hits", "substitutions", "deletions", "insertions")


def listed(target):
    return [[own] if isinstance(own, str) else list(own) for own in target]


def transcripts(pred, target, unit="wer"):
    transform = jiwer.wer_default if unit == "wer" else jiwer.cer_default
    output = jiwer.process_words(list(target), list(pred), transform, transform)
    found = {key: getattr(output, key) for key in ("mer", "wil", "wip", *COUNTS)}
    edits = output.substitutions + output.deletions + output.insertions
    return {unit: getattr(jiwer, unit)(list(target), list(pred)), **found} | {
        "edit_distance": edits / len(pred)
    }


def translations(name, pred, target, **options):
    """sacrebleu takes a stream for each reference, with None where a sample has fewer."""
    target = listed(target)
    most = max(map(len, target))
    streams = [[own[i] if i < len(own) else None for own in target] for i in range(most)]
    return getattr(sacrebleu, name)(**options).corpus_score(list(pred), streams).score


def summaries(pred, target, stem=False, tokenize=None):
    scorer = RougeScorer(ROUGES, stem, tokenizer=tokenize and SimpleNamespace(tokenize=tokenize))
    scores = list(map(scorer.score_multi, listed(target), pred))
    return {key: np.mean([own[key].fmeasure for own in scores]) for key in ROUGES}


def entities(pred, target, scheme=None, types=()):
    strict = {"mode": "strict", "scheme": getattr(seqeval.scheme, scheme)} if scheme else {}
    with np.errstate(invalid="ignore"):
        report = classification_report(
            listed(target), listed(pred), output_dict=True, zero_division=0, **strict
        )
    names = {"precision": "precision", "recall": "recall", "f1": "f1-score"}
    scores = {ours: report["micro avg"][theirs] for ours, theirs in names.items()}
    for name in types:
        for ours, theirs in names.items():
            scores[f"{name}/{ours}"] = report[name][theirs] if name in report else np.nan
    return scores
