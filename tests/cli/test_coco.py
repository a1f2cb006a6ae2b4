"""COCO's files score as in pycocotools."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import printed, refusal, rows_of, run, scores
from tests.metrics.detection.scenes import KEYS, coco_files, pycocotools, scenes

BOXES = ("found.json", "truth.json", "-m", "box_ap")


def write(truth, found):
    Path("truth.json").write_text(json.dumps(truth), "utf-8-sig")
    Path("found.json").write_text(json.dumps(found), "utf-16")


@pytest.fixture
def scene():
    return scenes(np.random.default_rng(0), 120)


@pytest.fixture
def files(scene):
    truth, found = coco_files(**scene, classes=3)
    for record in (*truth["annotations"], *found):
        record["category_id"] = 1000 - 7 * record["category_id"]
    truth["categories"] = [{"id": 1000 - 7 * i, "name": x} for i, x in enumerate("ccd")]
    return truth, found


def test_boxes_with_any_category_ids(scene, files):
    write(*files)
    found, expected = scores(*BOXES, "--csv", "each.csv"), pycocotools(**scene)
    names = [*KEYS, *[f"ap_per_class/{name}" for name in ("c (1000)", "c (993)", "d")]]
    assert list(found) == [f"box_ap/{name}" for name in names]
    assert list(found.values()) == pytest.approx(np.hstack(list(expected.values())))
    rows = rows_of("each.csv")
    assert [int(row["image"]) for row in rows] == [image["id"] for image in files[0]["images"]]
    alone = pycocotools(scene["pred"][:1], scene["target"][:1])
    assert float(rows[0]["box_ap/ap50"]) == pytest.approx(alone["ap50"])
    assert printed("score", *BOXES).splitlines()[12:] == ["", "120 images"]


def test_whole_numbers_may_have_a_point(files):
    write(*files)
    expected = scores(*BOXES)
    write(*[json.loads(json.dumps(own), parse_int=float) for own in files])
    assert list(scores(*BOXES).values()) == list(expected.values())


def test_a_system_without_detections_is_compared(files):
    write(*files)
    Path("none.json").write_text("[]")
    found = scores(*BOXES, "--compare", "none.json")
    assert found["box_ap/ap/b"] == 0 > found["box_ap/ap/high"] > found["box_ap/ap/difference"]


FAULTS = {
    "found.json: its image_id '3' is not among": lambda _, x: x[0].update(image_id="3"),
    "found.json: its category_id 0 is not among": lambda _, x: x[0].update(category_id=0),
    "found.json lacks the key 'score'": lambda _, x: x[0].pop("score"),
    "found.json is not in COCO's format": lambda _, x: x.append([1, 2]),
    "found.json against truth.json, image": lambda _, x: x[-1].update(bbox=[0, 0, -1, 1]),
    "truth.json lacks the key 'images'": lambda x, _: x.pop("images"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_file_is_named(files, cause):
    FAULTS[cause](*files)
    write(*files)
    assert cause in refusal("score", *BOXES)


def test_swapped_and_damaged_files_are_named(files):
    write(*files[::-1])
    assert "give the detections first" in refusal("score", *BOXES)
    Path("truth.json").write_text('{"images": [')
    assert "truth.json is not JSON" in refusal("score", *BOXES)


@pytest.mark.parametrize("kind,metric", [("bbox", "box_ap"), ("segm", "mask_ap")])
def test_real_files(data, kind, metric):
    answers = json.loads((data / "coco/answers.json").read_text())[kind]
    found = scores(data / "coco" / answers["dt"], data / "coco/gt.json", "-m", metric)
    assert list(found.values())[:12] == pytest.approx(list(answers["stats"].values()))
    assert found[f"{metric}/ap_per_class/person"] == pytest.approx(answers["AP_per_category"]["1"])


def test_three_systems_give_a_table_without_the_classes(files):
    write(*files)
    Path("none.json").write_text("[]")
    Path("half.json").write_text(json.dumps(files[1][::2]))
    others = ("--compare", "none.json", "--compare", "half.json")
    found, table = scores(*BOXES, *others), run("score", *BOXES, *others).stdout
    assert found["none.json/box_ap/ap/b"] == 0 < found["half.json/box_ap/ap/b"]
    assert "box_ap/ap ↑" in table
    assert "per_class" not in table + "".join(found)
