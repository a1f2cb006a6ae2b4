"""Against each field's standard tool, on real outputs: `python -m benchmarks.text_and_speech`.

It reads the folder in `XUTILS_TEST_DATA`.
"""

import argparse
import json
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import bleuscore
import jiwer
import mir_eval
import numpy as np
import pystoi
import sacrebleu
import werx
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.tokenizers import tokenizer_13a, tokenizer_re, tokenizer_ter
from scipy.io import wavfile
from seqeval import metrics as seqeval
from seqeval.scheme import IOB2
from torchmetrics.functional.text import sacre_bleu_score

import xutils as xu
from benchmarks.harness import HEADER, Contender, Race
from xutils import metrics as M
from xutils.backend import backend_for

BATCH_SIZE, CLIPS = 64, 16
BACKENDS = {"NumPy": "numpy", "torch eager": "torch", "JAX": "jax"}
TOKENIZERS = tokenizer_13a.Tokenizer13a, tokenizer_re.TokenizerRegexp, tokenizer_ter.TercomTokenizer


def contender(name: str, score: Callable[[], Any]) -> Contender:
    def afresh() -> Any:
        for tokenizer in TOKENIZERS:  # which would remember each line from the round before
            tokenizer.__call__.cache_clear()
        return score()

    return Contender(name, afresh, afresh)


def ours(name: str, metric: M.Metric, pred: Any, target: Any, size: int, key: str) -> Contender:
    evaluator = xu.Evaluator({"": metric})
    batches = [(pred[i : i + size], target[i : i + size]) for i in range(0, len(pred), size)]

    def score() -> float:
        evaluator.reset()
        for batch in batches:
            evaluator.update(*batch)
        return float(evaluator.compute()[key])

    return contender(name, score)


def of_text(name: str, peer: Contender, metric: M.Metric, *texts: Any, key: str = "") -> Race:
    sizes = {"at once": len(texts[0]), f"{BATCH_SIZE} a batch": BATCH_SIZE}
    each = [ours(label, metric, *texts, size, key) for label, size in sizes.items()]
    return Race(name, peer, each, rtol=1e-6)


def text_races(data: Path) -> Iterator[Race]:
    def lines(*names: str) -> list[list[str]]:
        return [(data / name).read_text("utf-8").removesuffix("\n").split("\n") for name in names]

    pred, target = lines("asr/rnnt.txt", "asr/ref.txt")
    for metric, tool in ((M.WER(), jiwer.wer), (M.CER(), jiwer.cer)):
        peer = contender("jiwer", partial(tool, target, pred))
        yield of_text(type(metric).__name__, peer, metric, pred, target)
    yield of_text("WER", contender("werx", partial(werx.wer, target, pred)), M.WER(), pred, target)

    pred, target = lines("mt/Online-B.txt", "mt/ref.A.txt")
    for metric in (M.BLEU(), M.ChrF(), M.TER()):
        tool = getattr(sacrebleu, type(metric).__name__.upper())()
        peer = contender("sacrebleu", lambda tool=tool: tool.corpus_score(pred, [target]).score)
        yield of_text(type(metric).__name__, peer, metric, pred, target)
    peer = contender("torchmetrics", lambda: 100 * sacre_bleu_score(pred, [[t] for t in target]))
    yield of_text("BLEU", peer, M.BLEU(), pred, target)
    references = [[own] for own in target]
    peer = contender("bleuscore", lambda: 100 * bleuscore.compute(references, pred)["bleu"])
    yield of_text("BLEU", peer, M.BLEU(), pred, target)

    texts = json.loads((data / "rouge/summaries.json").read_bytes())["bart"]
    pred, target = texts["hypotheses"], texts["references"]
    scorer = RougeScorer(M.ROUGE().result_keys())
    peer = contender(
        "rouge-score",
        lambda: np.mean([own["rougeLsum"].fmeasure for own in map(scorer.score, target, pred)]),
    )
    yield of_text("ROUGE", peer, M.ROUGE(), pred, target, key="/rougeLsum")

    pred, target = ([own.split() for own in x] for x in lines("ner/mic-cis.txt", "ner/gold.txt"))
    for name, mode in {"entity F1": {}, "strict": {"mode": "strict", "scheme": IOB2}}.items():
        peer = contender("seqeval", partial(seqeval.f1_score, target, pred, **mode))
        yield of_text(name, peer, M.EntityF1(strict=bool(mode)), pred, target, key="/f1")


def speech_races(data: Path) -> Iterator[Race]:
    pred, target = (
        np.tile(wavfile.read(data / f"speech/speech{end}.wav")[1] / 2**15, (CLIPS, 1))
        for end in ("_bab_0dB", "")
    )
    stoi = partial(pystoi.stoi, fs_sig=16_000)
    for name, metric, tool, of_clip in [
        ("STOI", M.STOI(16_000), "pystoi", stoi),
        ("ESTOI", M.STOI(16_000, extended=True), "pystoi", partial(stoi, extended=True)),
        ("SDR", M.SDR(), "mir_eval", lambda *x: mir_eval.separation.bss_eval_sources(*x)[0]),
    ]:
        peer = contender(tool, lambda of_clip=of_clip: np.mean([*map(of_clip, target, pred)]))
        each = [
            ours(
                label,
                metric,
                *map(backend_for(backend).ops.asarray, np.float32([pred, target])),
                CLIPS,
                "",
            )
            for label, backend in BACKENDS.items()
        ]
        yield Race(name, peer, each)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.text_and_speech")
    parser.add_argument("--rounds", type=int, default=5)
    rounds, folder = parser.parse_args().rounds, os.environ.get("XUTILS_TEST_DATA")
    if not folder:
        print("Text and speech are left out: XUTILS_TEST_DATA is not set.")
        return
    warnings.filterwarnings("ignore", "mir_eval.separation", FutureWarning)
    print(*HEADER, sep="\n")
    for races in (text_races, speech_races):
        for race in races(Path(folder)):
            race.run(rounds)
            print(*race.rows(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
