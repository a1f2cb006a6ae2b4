"""Patterns in a dict given as `rename=`."""

import re

import numpy as np
import pytest

from xutils.serialization import CheckpointError, load_weights


def assert_renames(rename, expected):
    """`expected` has the new name of each tensor. Each tensor has a value of its own."""
    source = {old: np.full(1, index + 1.0) for index, old in enumerate(expected)}
    model = {new: np.zeros(1) for new in expected.values() if new}
    loaded = load_weights(model, source, rename).model
    assert loaded == {new: source[old] for old, new in expected.items() if new}


def test_one_entry_serves_all_blocks():
    assert_renames(
        {"encoder.layer.*.attention.self": "blocks.*.attn", "layer*": "stage*"},
        {
            "encoder.layer.0.attention.self.w": "blocks.0.attn.w",
            "encoder.layer.11.attention.self.w": "blocks.11.attn.w",
            "encoder.layer.0.attention.selfish.w": "encoder.layer.0.attention.selfish.w",
            "encoder.layer.0.1.attention.self.w": "encoder.layer.0.1.attention.self.w",
            "layer3.0.w": "stage3.0.w",
            "head.layer3.w": "head.layer3.w",
        },
    )


@pytest.mark.parametrize(
    "wrap, prefixes",
    [
        (lambda state: {"net": state, "epoch": 1}, ["net"]),
        (lambda state: {"net": {"module": state}}, ["net"]),
        (lambda state: {"state_dict": {"gan": {"g": state}}}, ["gan.g"]),
        (lambda state: {"net": state, "ema": state, "head": {"fc": state["fc"]}}, ["net", "ema"]),
    ],
)
@pytest.mark.parametrize("strict", [True, False])
def test_weights_under_an_unknown_key_get_a_rename_that_works(wrap, prefixes, strict):
    state = {"fc": {"bias": np.ones(1)}, "norm": {"bias": np.full(1, 2.0)}}
    model = {name: {"bias": np.zeros(1)} for name in state}
    with pytest.raises(CheckpointError) as caught:
        load_weights(model, wrap(state), strict=strict)
    assert re.findall(r'rename=\{"(.*?)": ""\}', str(caught.value)) == prefixes
    assert "fc.bias" not in str(caught.value)
    for prefix in prefixes:
        assert load_weights(model, wrap(state), rename={prefix: ""}).model == state


def test_no_prefix_is_suggested_if_it_would_drop_weights_that_fit():
    ones = {"a": np.ones(1), "b": np.ones(1)}
    with pytest.raises(CheckpointError, match="missing: a, b"):
        load_weights(ones | {"c": np.ones(1)}, {"net": ones, "c": np.ones(1)})


def test_stars_correspond_in_their_order():
    assert_renames({"layer*.*.conv*.": "s.*.b*.c_*."}, {"layer1.2.conv3.w": "s.1.b2.c_3.w"})


def test_other_characters_stand_for_themselves():
    assert_renames({"a[0]+*": r"b\1*"}, {"a[0]+x.w": r"b\1x.w", "a0x.w": "a0x.w"})


def test_a_pattern_leaves_out_or_picks():
    assert_renames({"h.*.mask": None}, {"h.0.mask": None, "h.1.mask": None, "h.0.w": "h.0.w"})
    assert_renames({"net_*": ""}, {"net_g.w": "w", "optimizer.w": None})


@pytest.mark.parametrize("order", [list, reversed])
def test_the_most_specific_entry_wins(order):
    entries = [("", "z"), ("*", "y.*"), ("h*", "a*"), ("h1*", "b*"), ("h1", "c"), ("*.fc", "d.*")]
    assert_renames(
        dict(order(entries)),
        {"g.w": "y.g.w", "h0.w": "a0.w", "h12.w": "b2.w", "h1.w": "c.w", "h1.fc.w": "d.h1.w"},
    )


def test_a_pattern_may_be_written_with_or_without_wrappers():
    source = {"state_dict": {"module.layer1.w": np.ones(1)}}
    for pattern in ("layer*", "module.layer*", "state_dict.module.layer*"):
        assert load_weights({"s1.w": np.zeros(1)}, source, {pattern: "s*"}).model["s1.w"] == 1


@pytest.mark.parametrize(
    ("rename", "cause"),
    [
        ({"h.*.mlp": "x.*"}, r"no name starts with 'h.\*.mlp'"),
        ({"*.w": None}, r"no name starts with '\*.w'"),
        ({"h": "x.*"}, r"one \* for each"),
        ({"*.*": "x.*"}, r"one \* for each"),
        ({"**.w": None}, r"one \* for each key"),
        ({"h.*": "x"}, "both become x.w"),
        ({"h.*": "a.*", "*.0": "b.*"}, "match h.0.w equally well"),
    ],
)
def test_a_mistake_is_named(rename, cause):
    source = {"h.0.w": np.ones(1), "h.1.w": np.ones(1)}
    with pytest.raises(ValueError, match=cause):
        load_weights(source, source, rename, strict=False)
