"""docs/from-torchmetrics.md against torchmetrics itself: each row, and each difference."""

import csv

import numpy as np
import pytest
import torch
from sklearn import metrics as sk

from tests.metrics import peers
from xutils import metrics as M

tm = pytest.importorskip("torchmetrics")
clustering = pytest.importorskip("torchmetrics.clustering")  # which the package does not import
ROWS = peers.listed()
COVERED = [row for row in ROWS if row.ours]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torchmetrics")


def test_the_page_has_every_metric_and_counts_them_rightly(data):
    with (data / "torchmetrics.tsv").open() as file:
        known = list(csv.DictReader(file, delimiter="\t"))
    assert sorted(row.name for row in ROWS) == sorted(row["class"] for row in known)

    plain = [row for row in known if row["needs_network"] == "no"]
    missing = [row for row in plain if row["class"] not in {own.name for own in COVERED}]
    assert f"{len(plain) - len(missing)} are covered" in peers.PAGE.read_text()
    whole = {"aggregation", "classification", "clustering", "nominal", "regression", "retrieval"}
    assert len(plain) - len(missing) >= 120
    assert not whole & {row["family"] for row in missing}


@pytest.mark.parametrize("row", COVERED, ids=lambda row: row.name)
def test_both_cells_of_a_row_give_the_same(row):
    case = peers.CASES[row.name]
    if case.lacks_torchvision:
        pytest.skip("torchmetrics needs torchvision, which the session torchvision has")
    theirs, ours = peers.contenders(row, batches=min(4, case.batches))
    expected = theirs()
    assert np.isfinite(expected).all() and expected.any()
    np.testing.assert_allclose(ours(), expected, rtol=case.rtol, atol=1e-6)


def both(peer, metric, pred, target):
    batch = {"pred": pred, "target": target}
    if not isinstance(pred[0], str):
        batch = peers.as_tensors({name: np.array(value) for name, value in batch.items()})
    peer.update(*batch.values())
    return peer.compute(), peers.our_result(metric, [batch])


TIED, WIDE = [[0.5, 0.5], [0.5, 0.5]], [[3.0, 0.0, 0.5], [0.0, 1.0, 2.5]]
TABLE = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [8, 2, 2, 8], axis=0).T


def bergsma(chi_squared, n=20):
    return np.sqrt((chi_squared / n - 1 / (n - 1)) / (1 - 1 / (n - 1)))


def softmax(scores):
    return torch.tensor(scores).softmax(-1).numpy()


# Their metric, ours, the inputs, and what each gives by the page's rule.
DIFFERENCES = {
    "eer": (
        tm.classification.BinaryEER(),
        M.EER(),
        ([0.9, 0.8, 0.7, 0.6, 0.5], [1, 0, 1, 0, 0]),
        ((1 / 2 + 1 / 3) / 2, 1 / 3),
    ),
    "hinge": (
        tm.classification.MulticlassHingeLoss(3),
        M.HingeLoss(),
        (WIDE, [0, 1]),
        [sk.hinge_loss([0, 1], scores, labels=[0, 1, 2]) for scores in (softmax(WIDE), WIDE)],
    ),
    "ranking loss": (
        tm.classification.MultilabelRankingLoss(2),
        M.LabelRankingLoss(),
        (TIED, [[1, 0], [0, 1]]),
        (0.5, sk.label_ranking_loss([[1, 0], [0, 1]], TIED)),
    ),
    "cramer": (
        tm.nominal.CramersV(2),
        M.Association(2, 2, bias_correction=True),
        TABLE,
        (bergsma(4 * 2.5**2 / 5), bergsma(4 * 3**2 / 5)),
    ),
    "concordance": (
        tm.ConcordanceCorrCoef(),
        M.Concordance(),
        ([1.0, 2.0, 3.0], [2.0, 3.0, 4.0]),
        (2 / (2 + 1), (4 / 3) / (4 / 3 + 1)),
    ),
    "match error rate": (
        tm.text.MatchErrorRate(),
        M.WER(details=True),
        (["b c d e"], ["a b c d"]),
        (2 / 4, 2 / 5),
    ),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_difference_is_as_explained(name):
    peer, metric, inputs, expected = DIFFERENCES[name]
    theirs, ours = both(peer, metric, *inputs)
    ours = ours["mer"] if isinstance(ours, dict) else ours
    assert [theirs.item(), ours] == pytest.approx(list(expected), rel=1e-5)


def test_of_equally_specific_thresholds_ours_is_the_more_sensitive():
    peer = tm.classification.BinarySpecificityAtSensitivity(0.5)
    metric = M.SpecificityAtSensitivity(0.5, details=True)
    theirs, ours = both(peer, metric, [0.75, 0.5, 0.25], [1, 1, 0])
    assert [x.item() for x in theirs] == [1, 0.75]
    assert ours == {"specificity": 1, "threshold": 0.5}


def test_rows_that_are_no_distributions_are_refused_where_they_would_be_scaled():
    rows = [[1.0, 3.0]], [[2.0, 6.0]]
    assert tm.KLDivergence()(*map(torch.tensor, rows)) == 0
    with pytest.raises(ValueError, match="1 rows of pred"):
        both(tm.KLDivergence(), M.KLDivergence(), *rows)


def test_the_adjusted_rand_index_of_many_samples_does_not_overflow():
    pred, target = peers.labels(np.random.default_rng(0), 10, 100_000).values()
    theirs, ours = both(clustering.AdjustedRandScore(), M.AdjustedRand(10, 10), pred, target)
    assert ours == pytest.approx(sk.adjusted_rand_score(target, pred))
    assert ours != pytest.approx(theirs.item(), rel=0.1)


def test_davies_bouldin_of_many_clusters_compares_none_with_itself():
    batch = peers.as_tensors(peers.features(np.random.default_rng(0), 50, 64))
    ours = peers.our_result(M.DaviesBouldin(50, 64), [batch])
    assert ours == pytest.approx(sk.davies_bouldin_score(batch["features"].double(), batch["pred"]))
    assert clustering.DaviesBouldinScore()(*batch.values()) > 10 * ours


def test_ssim_is_theirs_of_images_that_are_padded_as_they_pad():
    batch = peers.as_tensors(peers.images(np.random.default_rng(0), (2, 3, 16, 16)))
    padded = {k: torch.nn.functional.pad(v, [5] * 4, "reflect") for k, v in batch.items()}
    theirs = tm.image.StructuralSimilarityIndexMeasure(data_range=1.0)(*batch.values())
    assert peers.our_result(M.SSIM(data_range=1.0), [padded]) == pytest.approx(theirs.item(), 1e-5)


def test_bert_score_keeps_texts_of_differing_lengths_with_their_references():
    def theirs(pred, target):
        return tm.text.BERTScore(**peers.ENCODER)(pred, target)["f1"].mean().item()

    texts = peers.sentences(np.random.default_rng(0))
    ours = peers.our_result(M.BERTScore(special_tokens=False), [peers.embedded(texts)])["f1"]
    alone = [theirs([pred], [target]) for pred, target in zip(*texts.values(), strict=True)]
    assert ours == pytest.approx(np.mean(alone))
    assert theirs(**texts) < ours / 2
