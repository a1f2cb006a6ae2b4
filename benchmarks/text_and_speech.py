"""Against each field's standard tool, on real outputs: `python -m benchmarks.text_and_speech`.

It reads the folder in `XUTILS_TEST_DATA`. BERTScore runs without it, on random embeddings.
"""

import argparse
import itertools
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
import torch
import werx
from bert_score.utils import greedy_cos_idf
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

BATCH_SIZE, CLIPS, UPDATES = 64, 16, 4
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


def embedding_races() -> Iterator[Race]:
    """The matching alone: the network that gives the embeddings is the same for both."""
    rng = np.random.default_rng(0)
    for tokens, features in ((40, 768), (256, 1024)):
        batch, theirs, places = {}, [], np.arange(tokens)
        for side in ("target", "pred"):
            lengths = rng.integers(tokens // 2, tokens + 1, (BATCH_SIZE, 1))
            batch[side] = 1 + rng.standard_normal((BATCH_SIZE, tokens, features), np.float32)
            batch[f"{side}_mask"] = places < lengths
            weights = np.float32((places > 0) & (places < lengths - 1))
            theirs += map(torch.tensor, (batch[side], batch[f"{side}_mask"], weights))

        def of_backend(label: str, batch: dict[str, Any] = batch) -> Contender:
            evaluator, ops = xu.Evaluator({"": M.BERTScore()}), backend_for(BACKENDS[label]).ops
            # A copy has the framework's own alignment, as the package's tensors do.
            arrays = {name: ops.copy(ops.asarray(array)) for name, array in batch.items()}

            def score() -> float:
                evaluator.reset()
                for _ in range(UPDATES):
                    evaluator.update(**arrays)
                return float(evaluator.compute()["/f1"])

            return contender(label, score)

        def by_package(arrays: list[Any] = theirs) -> float:
            return torch.cat([greedy_cos_idf(*arrays)[2] for _ in range(UPDATES)]).mean().item()

        peer = contender("bert-score", by_package)
        name = f"BERTScore, {UPDATES} batches of {BATCH_SIZE} x {tokens} x {features:,}"
        yield Race(name, peer, [*map(of_backend, BACKENDS)], rtol=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.text_and_speech")
    parser.add_argument("--rounds", type=int, default=5)
    rounds, folder = parser.parse_args().rounds, os.environ.get("XUTILS_TEST_DATA")
    races = [embedding_races()]
    if folder:
        races += text_races(Path(folder)), speech_races(Path(folder))
    else:
        print("Text and speech are left out: XUTILS_TEST_DATA is not set.")
    warnings.filterwarnings("ignore", "mir_eval.separation", FutureWarning)
    print(*HEADER, sep="\n")
    for race in itertools.chain(*races):
        race.run(rounds)
        print(*race.rows(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
