"""The rows of docs/from-torchmetrics.md as code that runs, each with inputs for both its cells.

The tests compare them, and the benchmark times them.
"""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

import xutils as xu

PAGE = Path(__file__).parents[2] / "docs/from-torchmetrics.md"
NARROW, WIDE = {"C": 10, "D": 16}, {"C": 200, "D": 768}  # the page's classes and features
FAMILIES = "aggregation audio classification clustering detection image multimodal nominal"
FAMILIES += (
    " regression retrieval segmentation text functional.audio image.fid image.inception image.kid"
)


@dataclasses.dataclass(frozen=True)
class Listed:
    theirs: str
    ours: str | None
    then: str

    @property
    def name(self):
        return re.sub(r"^(Binary|Multiclass|Multilabel)|\(.*", "", self.theirs)


def listed():
    """The rows of the tables, and the metrics that "Limits" names as not covered."""
    section, _, limits = PAGE.read_text().partition("## Every metric")[2].partition("\n## Limits")
    rows = re.findall(r"^\| `(.+?)` \| (?:`(.+?)`(?:, then `(.+?)`)? \|)?", section, re.MULTILINE)
    rows += [(name, "", "") for name in re.findall(r"`(\w+)`", limits)]
    return [Listed(theirs, ours or None, then or "r") for theirs, ours, then in rows]


# Inputs: one batch, by the names that xutils takes


def values(rng):
    return {"values": rng.normal(1, 1, 1024)}


def probabilities(rng, C):
    target = rng.integers(C, size=1024)
    scores = np.exp(rng.normal(size=(1024, C)) + 2 * np.eye(C)[target])
    return {"pred": scores / scores.sum(1, keepdims=True), "target": target}


def _scored(rng, target):
    return {
        "pred": 1 / (1 + np.exp(rng.normal(size=target.shape) + 1 - 2 * target)),
        "target": target,
    }


def binary(rng):
    return _scored(rng, rng.permutation(1024) % 2)


def in_groups(rng):
    return {**binary(rng), "group": rng.integers(2, size=1024)}


def multilabel(rng, C):
    return _scored(rng, (rng.random((1024, C)) < 0.3).astype(int))


def labels(rng, C, shape=1024):
    target = rng.integers(C, size=shape)
    return {"pred": np.where(rng.random(shape) < 0.4, target // 2, target), "target": target}


def features(rng, C, D):
    pred = rng.integers(C, size=1024)
    return {"features": rng.normal(size=(1024, D)) + 3 * np.eye(D)[pred], "pred": pred}


def votes(rng, C):
    return {"values": rng.multinomial(6, rng.dirichlet(np.full(C, 0.2), 1024))}


def amounts(rng, shape=1024):
    target = rng.gamma(2, size=shape)
    return {"pred": target * rng.lognormal(0, 0.3, shape), "target": target}


def ensembles(rng):
    return {"pred": rng.normal(size=(1024, 20)), "target": rng.normal(size=1024)}


def distributions(rng, C):
    return {side: rng.dirichlet(np.ones(C), 1024) for side in ("target", "pred")}


def candidates(rng):
    relevance = (rng.random(1000) < 0.2).astype(int)
    return {**_scored(rng, relevance), "query": np.arange(1000) // 50 + 20 * rng.integers(2**20)}


def noisy(rng, shape):
    target = rng.normal(size=shape)
    return {"pred": target + 0.5 * rng.normal(size=shape), "target": target}


def images(rng, shape=(8, 3, 512, 512)):
    target = rng.uniform(0.1, 0.9, shape)
    return {"pred": target + rng.uniform(-0.1, 0.1, shape), "target": target}


def boxes(rng):
    corners = rng.uniform(0, 100, (16, 8, 2))
    target = np.concatenate([corners, corners + rng.uniform(20, 90, corners.shape)], -1)
    return {"pred": target + rng.uniform(-8, 8, target.shape), "target": target}


def scenes(rng):
    pred, target = ([{"boxes": b, "labels": np.arange(8)} for b in x] for x in boxes(rng).values())
    return {"pred": [{**image, "scores": rng.random(8)} for image in pred], "target": target}


def discs(rng):
    points = np.moveaxis(np.mgrid[:48, :48], 0, -1)
    inside = np.linalg.norm(points - rng.uniform(18, 30, (2, 4, 1, 1, 2)), axis=-1) < 11
    return {"pred": inside[0].astype(int), "target": inside[1].astype(int)}


def tokens(rng):
    return {
        "pred": rng.normal(size=(2, 128, 32_000)),
        "target": rng.integers(32_000, size=(2, 128)),
    }


def sentences(rng):
    """With substitutions, and a tail left off."""
    said = [[f"w{word}" for word in rng.permutation(500)[:14]] for _ in range(16)]
    heard = [
        [w if rng.random() < 0.8 else "eh" for w in own[: rng.integers(12, 15)]] for own in said
    ]
    return {"pred": [*map(" ".join, heard)], "target": [*map(" ".join, said)]}


def of_one_length(rng):
    return {k: [" ".join(x.split()[:12]) for x in own] for k, own in sentences(rng).items()}


# A stand-in for BERTScore's network: a table of embeddings, in which 500 is a special token

EMBEDDINGS = torch.rand(501, 768, generator=torch.Generator().manual_seed(0)) - 0.4


def tokenized(texts, max_length=16):
    rows = [[500, *[int(word[1:].replace("h", "0")) for word in x.split()], 500] for x in texts]
    ids = torch.tensor([row + [-1] * (max_length - len(row)) for row in rows])
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def embedded(batch):
    tokens = {side: tokenized(texts) for side, texts in batch.items()}
    masks = {f"{k}_mask": x["attention_mask"] * (x["input_ids"] != 500) for k, x in tokens.items()}
    return {side: EMBEDDINGS[own["input_ids"]] for side, own in tokens.items()} | masks


ENCODER = {
    "model_name_or_path": "table",
    "model": torch.nn.Embedding.from_pretrained(EMBEDDINGS),
    "user_tokenizer": tokenized,
    "user_forward_fn": lambda model, tokens: model(tokens["input_ids"]),
    "max_length": 16,
}


# How torchmetrics takes them


def in_order(metric, batch):
    metric.update(*batch.values())


def as_detections(metric, batch):
    metric.update(*[[{"boxes": b, "labels": b[:, 0].long()} for b in x] for x in batch.values()])


def as_references(metric, batch):
    metric.update(batch["pred"], [[text] for text in batch["target"]])


def as_questions(metric, batch):
    pred = [{"id": str(i), "prediction_text": text} for i, text in enumerate(batch["pred"])]
    answers = [{"answer_start": [0], "text": [text]} for text in batch["target"]]
    metric.update(pred, [{"id": str(i), "answers": own} for i, own in enumerate(answers)])


def as_real_and_generated(metric, batch):
    for side in ("pred", "target"):
        metric.update(batch[side], real=side == "target")


def _same(result):
    return result


def _first(result):
    return result[0]


def _values(result):
    return list(result.values())


@dataclasses.dataclass(frozen=True)
class Case:
    make: Callable
    feed: Callable = in_order
    theirs: Callable = _same
    """Lays out their result as numbers, and `ours` the same for ours."""
    ours: Callable = _same
    given: Callable = _same
    """What the row's note makes of a batch, for xutils."""
    batches: int = 100
    """In the benchmark."""
    rtol: float = 1e-4

    def takes(self, sizes):
        """Those of the sizes that its inputs depend on."""
        return {
            name: sizes[name] for name in sizes.keys() & inspect.signature(self.make).parameters
        }

    @property
    def lacks_torchvision(self):
        return self.make in (boxes, scenes) and not find_spec("torchvision")


def _columns(*keys):
    return lambda r: np.stack([r[key] for key in keys], -1)


def _cases(names, *arguments, **options):
    return dict.fromkeys(names.split(), Case(*arguments, **options))


CASES = {
    **_cases("CatMetric MaxMetric MeanMetric MinMetric RunningMean RunningSum SumMetric", values),
    **_cases(
        "AUROC Accuracy CalibrationError CohenKappa ConfusionMatrix F1Score FBetaScore HingeLoss "
        "JaccardIndex MatthewsCorrCoef NegativePredictiveValue Precision Recall Specificity",
        probabilities,
    ),
    "StatScores": Case(
        probabilities, theirs=lambda r: r[:, :4], ours=_columns("tp", "fp", "tn", "fn")
    ),
    **_cases("AveragePrecision CoverageError ExactMatch HammingDistance RankingLoss", multilabel),
    "RankingAveragePrecision": Case(multilabel, batches=5),
    **_cases("EER LogAUC", binary),
    **_cases("RecallAtFixedPrecision SensitivityAtSpecificity", binary, ours=_values),
    "PrecisionAtFixedRecall": Case(binary, ours=_values, batches=5),
    "SpecificityAtSensitivity": Case(binary, theirs=_first),
    "PrecisionRecallCurve": Case(
        binary,
        theirs=lambda r: torch.stack(r[:2], -1).flip(0),
        ours=_columns("precision", "recall"),
    ),
    "ROC": Case(binary, theirs=lambda r: torch.stack(r[:2], -1), ours=_columns("fpr", "tpr")),
    "Fairness": Case(in_groups, theirs=_values),
    "GroupStatRates": Case(in_groups, theirs=_values, ours=_columns("tp", "fp", "tn", "fn")),
    **_cases(
        "ClusterAccuracy CompletenessScore FowlkesMallowsIndex HomogeneityScore "
        "MutualInfoScore NormalizedMutualInfoScore RandScore VMeasureScore CramersV TheilsU "
        "PearsonsContingencyCoefficient TschuprowsT",
        labels,
    ),
    "AdjustedRandScore": Case(labels, batches=50),  # with more, torchmetrics overflows
    "AdjustedMutualInfoScore": Case(labels, batches=2),
    **_cases("CalinskiHarabaszScore DaviesBouldinScore DunnIndex", features),
    "FleissKappa": Case(votes),
    **_cases(
        "ConcordanceCorrCoef ExplainedVariance LogCoshError MeanAbsoluteError "
        "MeanAbsolutePercentageError MeanSquaredError MeanSquaredLogError MinkowskiDistance "
        "NormalizedRootMeanSquaredError PearsonCorrCoef R2Score RelativeSquaredError "
        "SpearmanCorrCoef SymmetricMeanAbsolutePercentageError TweedieDevianceScore "
        "WeightedMeanAbsolutePercentageError",
        amounts,
    ),
    "CriticalSuccessIndex": Case(amounts, given=lambda x: {k: v >= 1 for k, v in x.items()}),
    "KendallRankCorrCoef": Case(amounts, batches=5),
    "ContinuousRankedProbabilityScore": Case(ensembles),
    "CosineSimilarity": Case(partial(noisy, shape=(1024, 128))),
    **_cases("JensenShannonDivergence KLDivergence", distributions),
    **_cases(
        "RetrievalAUROC RetrievalFallOut RetrievalHitRate RetrievalMAP RetrievalMRR "
        "RetrievalNormalizedDCG RetrievalPrecision RetrievalRPrecision RetrievalRecall "
        "RetrievalRecallAtFixedPrecision",
        candidates,
    ),
    "RetrievalPrecisionRecallCurve": Case(
        candidates, theirs=lambda r: torch.cat(r[:2]), ours=_values
    ),
    **_cases(
        "PermutationInvariantTraining ScaleInvariantSignalDistortionRatio SignalNoiseRatio "
        "ScaleInvariantSignalNoiseRatio SourceAggregatedSignalDistortionRatio",
        partial(noisy, shape=(32, 2, 64_000)),
        batches=4,
    ),
    **_cases(
        "ShortTimeObjectiveIntelligibility SignalDistortionRatio",
        partial(noisy, shape=(8, 32_000)),
        batches=2,
    ),
    "ComplexScaleInvariantSignalNoiseRatio": Case(
        partial(noisy, shape=(16, 257, 126, 2)), batches=10
    ),
    **_cases(
        "CompleteIntersectionOverUnion DistanceIntersectionOverUnion IntersectionOverUnion "
        "GeneralizedIntersectionOverUnion",
        boxes,
        as_detections,
        theirs=_values,
        batches=10,
    ),
    "MeanAveragePrecision": Case(scenes, theirs=lambda r: r["map"], batches=10),
    **_cases(
        "DiceScore GeneralizedDiceScore MeanIoU", partial(labels, shape=(4, 128, 128)), batches=10
    ),
    "HausdorffDistance": Case(discs, batches=2),
    **_cases(
        "ErrorRelativeGlobalDimensionlessSynthesis PeakSignalNoiseRatio SpectralAngleMapper",
        images,
        batches=4,
    ),
    # Noise is alike at the border, which only torchmetrics scores; test_ssim_* has the exact rule.
    **_cases(
        "StructuralSimilarityIndexMeasure MultiScaleStructuralSimilarityIndexMeasure",
        images,
        batches=2,
        rtol=2e-3,
    ),
    "TotalVariation": Case(lambda rng: {"values": images(rng)["pred"]}, batches=4),
    "LipVertexError": Case(partial(noisy, shape=(100, 5023, 3)), batches=10),
    "FrechetInceptionDistance": Case(lambda rng, D: amounts(rng, (256, D)), as_real_and_generated),
    "KernelInceptionDistance": Case(
        lambda rng, D: {"pred": rng.normal(1, 1, (256, D)), "target": rng.normal(0, 1, (256, D))},
        as_real_and_generated,
        theirs=_first,
        batches=5,
    ),
    "InceptionScore": Case(lambda rng, D: {"pred": rng.normal(size=(256, D))}, theirs=_first),
    "BERTScore": Case(of_one_length, theirs=lambda r: r["f1"].mean(), given=embedded, batches=5),
    "Perplexity": Case(tokens, batches=4),
    **_cases(
        "CharErrorRate EditDistance MatchErrorRate WordErrorRate WordInfoLost WordInfoPreserved",
        sentences,
        batches=5,
    ),
    **_cases(
        "BLEUScore CHRFScore SacreBLEUScore TranslationEditRate",
        sentences,
        as_references,
        batches=5,
    ),
    "ROUGEScore": Case(
        sentences,
        theirs=lambda r: [r[f"rouge{kind}_fmeasure"] for kind in "12L"],
        ours=_columns("rouge1", "rouge2", "rougeL"),
        batches=5,
    ),
    "SQuAD": Case(sentences, as_questions, theirs=_values, ours=_values, batches=5),
}


def as_tensors(tree):
    if isinstance(tree, dict):
        return {key: as_tensors(part) for key, part in tree.items()}
    if isinstance(tree, list):
        return [*map(as_tensors, tree)]
    if isinstance(tree, str):
        return tree
    return torch.tensor(tree, dtype=torch.float32 if tree.dtype.kind == "f" else None)


def our_result(metrics, batches):
    """`r`, as the page defines it."""
    evaluator = xu.Evaluator(metrics if isinstance(metrics, dict) else {"": metrics})
    for batch in batches:
        evaluator.update(**batch)
    report = {name.removeprefix("/"): value for name, value in evaluator.compute().items()}
    return report.get("", report)


def _numbers(result):
    return np.array(result.tolist() if torch.is_tensor(result) else result, float).ravel()


def contenders(row, batches, sizes=NARROW):
    """For torchmetrics and for xutils, a function that resets, updates and gives the numbers."""
    case, rng = CASES[row.name], np.random.default_rng(0)
    data = [as_tensors(case.make(rng, **case.takes(sizes))) for _ in range(batches)]
    size = batches * len(next(iter(data[0].values())))
    network = torch.nn.Identity()
    network.num_features = sizes["D"]
    names = {**sizes, "N": size, "network": network, "encoder": ENCODER, "torch": torch}
    modules = [importlib.import_module(f"torchmetrics.{name}") for name in FAMILIES.split()]
    peer = eval(row.theirs, {k: v for module in modules for k, v in vars(module).items()} | names)
    metrics, then = eval(row.ours, vars(xu.metrics) | names), compile(row.then, PAGE, "eval")

    def theirs():
        peer.reset()
        for batch in data:
            case.feed(peer, batch)
        result = case.theirs(peer.compute())
        return _numbers(
            [x.tolist() for x in result] if isinstance(result, list | tuple) else result
        )

    def ours():
        return _numbers(case.ours(eval(then, {"r": our_result(metrics, map(case.given, data))})))

    return theirs, ours
