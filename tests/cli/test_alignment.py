"""Rows of different samples are not paired, where the files show it."""

import numpy as np
import pandas as pd
import pytest

from tests.cli.command import refusal, scores

MAE = ("--pred-column", "guess", "--target-column", "sales", "-m", "mae")
EXACT = {"mae": pytest.approx(1)}


def panel(stores, days=40):
    dates = pd.date_range("2020-01-01", periods=days)
    table = pd.MultiIndex.from_product([list(stores), dates], names=["store", "date"])
    table = table.to_frame(index=False)
    table["sales"] = np.random.default_rng(0).normal(size=len(table)).round(6)
    return table.assign(guess=table.sales + 1)


def save(table, name, *columns):
    table = table[list(columns)]
    if name.endswith("json"):
        # pandas' own default is the count of milliseconds.
        dates = table.date.astype("datetime64[ms]").astype("int64")
        table = table if "iso" in name else table.assign(date=dates)
        table.to_json(name, orient="records", date_format="iso")
    else:
        getattr(table, f"to_{name.rpartition('.')[2]}")(name, index=False)
    return name


@pytest.mark.parametrize("days", [2, 40])
def test_two_columns_of_few_values_show_the_order(days):
    table = panel("ab", days)
    true = save(table, "true.csv", "store", "date", "sales")
    pred = save(table.sort_values("date"), "pred.csv", "store", "date", "guess")
    assert "different orders" in refusal("score", pred, true, *MAE)
    assert scores(pred, true, *MAE, "--id", "store,date") == EXACT
    assert (
        scores(pred, true, "--target-column", "sales", "--id", "store,date", "-m", "mae") == EXACT
    )


@pytest.mark.parametrize("name", ["true.csv", "true.parquet", "true.json", "iso.json"])
def test_dates_show_the_order_in_any_format(name):
    table = panel("a")
    save(table, name, "date", "sales")
    assert scores(save(table, "pred.csv", "date", "guess"), name, *MAE) == EXACT
    save(table[::-1], "pred.csv", "date", "guess")
    assert "as the column 'date' shows" in refusal("score", "pred.csv", name, *MAE)


def test_parquets_dates_join_those_of_a_csv_file():
    table = panel("a")
    pred = save(table[::-1], "pred.csv", "date", "guess")
    assert scores(pred, save(table, "true.parquet", "date", "sales"), *MAE, "--id", "date") == EXACT
    line = refusal("score", pred, save(table, "true.json", "date", "sales"), *MAE, "--id", "date")
    assert "its first id is '2020-02-09'" in line


@pytest.mark.parametrize("stores", ["a", "abcde"])
def test_dates_that_start_a_day_later_are_refused(stores):
    days = panel(stores).groupby("store")
    pred = save(days.tail(-1), "pred.csv", "store", "date", "guess")
    true = save(days.head(-1), "true.csv", "store", "date", "sales")
    assert "as the column 'date' shows" in refusal("score", pred, true, *MAE)


def test_ids_show_the_order_under_other_names_and_as_floats():
    table = panel("a").assign(image=range(40), file=np.arange(40.0))
    true = save(table, "true.csv", "image", "sales")
    assert scores(save(table, "pred.csv", "file", "guess"), true, *MAE) == EXACT
    save(table[::-1], "pred.csv", "file", "guess")
    assert "as the column 'file' shows" in refusal("score", "pred.csv", true, *MAE)


def test_a_reset_index_and_a_systems_own_columns_show_no_order():
    rng, table = np.random.default_rng(0), panel("ab").drop([3, 9])
    table = table.assign(label=rng.integers(5, size=78), seconds=rng.random(78))
    table[["label", "seconds", "sales"]].to_csv("true.csv")
    table = table.assign(label=table.label.where(rng.random(78) < 0.3, 0), seconds=rng.random(78))
    table[["label", "seconds", "guess"]].reset_index(drop=True).to_csv("pred.csv")
    assert scores("pred.csv", "true.csv", *MAE) == EXACT


ACCURACY = ("--pred-column", "guess", "--target-column", "label", "-m", "accuracy")


def labelled(size=60):
    label = np.random.default_rng(0).permutation(size) % 2
    texts = [f"sentence {i}" for i in range(size)]
    table = pd.DataFrame({"label": label, "y_true": label, "guess": label, "text": texts})
    return table.assign(id=range(size), fold=np.arange(size) % 5)


@pytest.mark.parametrize("column", ["id", "text", "y_true"])
def test_two_systems_show_their_orders_where_the_targets_do_not(column):
    table = labelled()
    flags = (save(table, "a.csv", column, "guess"), save(table, "true.csv", "label"), *ACCURACY)
    assert scores(*flags, "--compare", save(table, "b.csv", column, "guess"))["accuracy/b"] == 1
    save(table[::-1], "b.csv", column, "guess")
    assert f"as the column {column!r} shows" in refusal("score", *flags, "--compare", "b.csv")


@pytest.mark.parametrize("ids", [(), ("--id", "id")])
@pytest.mark.parametrize("column", ["text", "label"])
def test_ids_that_only_count_the_rows_do_not_hide_a_shuffle(column, ids):
    table = labelled()
    flags = (save(table, "true.csv", "id", "text", "label"), *ACCURACY, *ids)
    assert scores(save(table, "pred.csv", "id", column, "guess"), *flags) == {"accuracy": 1}
    save(table[::-1].assign(id=range(60)), "pred.csv", "id", column, "guess")
    assert f"as the column {column!r} shows" in refusal("score", "pred.csv", *flags)


def test_records_within_records_show_the_order():
    table = labelled()
    table["doc"] = [{"messages": [text]} for text in table.text]
    for name, rows, column in (("pred", table[::-1], "guess"), ("true", table, "label")):
        rows[["doc", column]].to_json(f"{name}.jsonl", orient="records", lines=True)
    assert "as the column 'doc' shows" in refusal("score", "pred.jsonl", "true.jsonl", *ACCURACY)


def test_texts_that_agree_outweigh_other_ids_and_folds():
    table = labelled()
    other = table.assign(id=table.id + 1, fold=table.fold.to_numpy()[::-1])
    pred = save(other, "pred.csv", "id", "fold", "text", "guess")
    assert scores(pred, save(table, "true.csv", *table), *ACCURACY) == {"accuracy": 1}


def test_predicted_labels_with_the_true_counts_show_no_order():
    table = labelled()
    true = save(table, "true.csv", "label")
    wrong = table.groupby("label").head(2).index
    table.loc[wrong, ["guess", "label"]] = 1 - table.loc[wrong, ["guess", "label"]]
    found = scores(save(table, "pred.csv", "label", "guess"), true, *ACCURACY)
    assert found["accuracy"] == pytest.approx(56 / 60)


def test_two_random_splits_are_not_paired():
    first, second = (labelled(300).sample(60, random_state=seed) for seed in (0, 1))
    files = save(first, "pred.csv", "text", "guess"), save(second, "true.csv", "text", "label")
    assert "as the column 'text' shows" in refusal("score", *files, *ACCURACY)


def test_floats_of_another_precision_show_the_order():
    table = panel("a").assign(x=np.random.default_rng(1).normal(size=40))
    true = save(table.astype({"x": "float32"}), "true.parquet", "x", "sales")
    assert scores(save(table, "pred.csv", "x", "guess"), true, *MAE) == EXACT
    save(table[::-1], "pred.csv", "x", "guess")
    assert "as the column 'x' shows" in refusal("score", "pred.csv", true, *MAE)


def test_times_agree_across_time_zones():
    table = panel("a").assign(date=pd.date_range("2020-01-01", periods=40, freq="h", tz="UTC"))
    true = save(table, "true.csv", "date", "sales")
    table["date"] = table.date.dt.tz_convert("Europe/Berlin")
    assert scores(save(table, "pred.csv", "date", "guess"), true, *MAE) == EXACT


@pytest.mark.parametrize("ids", [(), ("--id", "date")])
def test_a_second_system_must_have_the_same_targets(ids):
    table, columns = panel("a"), ("date", "sales", "guess")
    flags = (save(table, "a.csv", *columns), *MAE, *ids, "--compare")
    rounded = table.astype({"sales": "float32"}).round({"sales": 4})
    assert scores(*flags, save(rounded, "b.parquet", *columns))["mae/b"] == pytest.approx(1)
    table.loc[7, "sales"] += 1
    line = refusal("score", *flags, save(table, "b.csv", *columns))
    assert "b.csv, row 8 (line 9): 'sales' is" in line and "in a.csv, row 8" in line


def test_a_second_systems_scores_are_matched_by_name():
    table = pd.DataFrame({"p_cat": [0.9, 0.2, 0.7], "p_dog": [0.1, 0.8, 0.3], "y": [0, 1, 0]})
    first, second = save(table, "a.csv", *table), save(table, "b.csv", "p_dog", "p_cat")
    flags = ("--pred-column", "p_*", "--target-column", "y", "-m", "accuracy")
    found = scores(first, *flags, "--compare", second)
    assert (found["accuracy/a"], found["accuracy/b"]) == (1, 1)
