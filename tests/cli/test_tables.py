"""A table gives the same result in every format, and however it was saved."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from tests.cli.command import printed, refusal, rows_of, scores

COLUMNS = ("--pred-column", "guess", "--target-column", "label")
LABELS = ["NA", "#1", "it's", 'a "b"', "x, y; z", "caf\xe9", "None"]


def example(size=60):
    rng = np.random.default_rng(0)
    label = rng.choice(LABELS, size)
    return pd.DataFrame(
        {
            "id": [f"{'0' * (i % 2)}{i // 2}" for i in range(size)],  # "01" beside "1"
            "guess": np.where(rng.random(size) < 0.6, label, rng.choice(LABELS, size)),
            "label": label,
            "x": rng.normal(size=size).round(4),
            "y": rng.normal(size=size).round(4),
        }
    )


TABLE = example()
F1 = pytest.approx(sk.f1_score(TABLE.label, TABLE.guess, average="macro"))
MAE = pytest.approx(sk.mean_absolute_error(TABLE.y, TABLE.x))


def csv(table, **options):
    return table.to_csv(index=False, **options)


SAVED = {
    "clean.csv": csv,
    "semicolons.csv": lambda t: csv(t, sep=";", decimal=","),
    "bars.csv": lambda t: csv(t, sep="|"),
    "tabs.csv": lambda t: csv(t, sep="\t"),
    "table.tsv": lambda t: csv(t, sep="\t"),
    "table.txt": lambda t: csv(t, sep="\t"),
    "quoted.csv": lambda t: csv(t, quoting=1),
    "excel.csv": lambda t: csv(t, lineterminator="\r\n").encode("utf-8-sig"),
    "unicode.txt": lambda t: csv(t, sep="\t").encode("utf-16"),
    "index.csv": lambda t: t.to_csv(),
    "blank rows.csv": lambda t: "\n" + csv(t).replace("\n", "\n\n,,,,\n \n"),
    "title.csv": lambda t: "Label, by model\n\nrun 3;;;;\n" + csv(t, sep=";"),
    "case.CSV": lambda t: csv(t.rename(columns=lambda name: f" {name.upper()}")),
    "packed.csv.gz": lambda t: gzip.compress(csv(t).encode()),
    "lines.jsonl": lambda t: t.to_json(orient="records", lines=True),
    "marked.jsonl": lambda t: ("\n" + t.to_json(orient="records", lines=True)).encode("utf-8-sig"),
    "lines.json": lambda t: t.to_json(orient="records", lines=True),
    "records.json": lambda t: t.to_json(orient="records", indent=2),
    "columns.json": lambda t: t.to_json(),
    "lists.json": lambda t: json.dumps(t.to_dict("list")),
    "split.json": lambda t: t.to_json(orient="split"),
    "schema.json": lambda t: t.to_json(orient="table"),
    "mapping.json": lambda t: t.set_index("id").to_json(orient="index", indent=1),
    "table.parquet": lambda t: t.to_parquet(),
    "lr=0.1 [*]'s.parquet": lambda t: t.astype({"id": "category"}).to_parquet(),
}


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("name", SAVED)
def test_one_file_has_both_sides(name):
    write(name, SAVED[name](TABLE))
    assert scores(name, *COLUMNS, "-m", "f1")["f1"] == F1
    assert scores(name, "--pred-column", "x", "--target-column", "y", "-m", "mae")["mae"] == MAE


@pytest.mark.parametrize("name", SAVED)
def test_two_files_are_joined_by_id(name):
    write(name, SAVED[name](TABLE[["id", "guess"]].iloc[::-1]))
    write("truth.csv", csv(TABLE))
    assert scores(name, "truth.csv", "--id", "id", "--target-column", "label", "-m", "f1") == {
        "f1": F1
    }


def test_values_without_ids_are_joined_by_position():
    write("truth.csv", csv(TABLE))
    np.save("guess.npy", TABLE.guess.to_numpy(str))
    np.save("bytes.npy", np.char.encode(TABLE.guess.to_numpy(str))[:, None])
    write("guess.json", json.dumps(list(TABLE.guess)))
    write("guess.txt", "\n".join(TABLE.guess))
    TABLE[["guess"]].to_parquet("guess.parquet")
    for name in ("guess.npy", "bytes.npy", "guess.json", "guess.txt", "guess.parquet"):
        assert scores(name, "truth.csv", "--target-column", "label", "-m", "f1")["f1"] == F1


def test_a_mapping_from_id_to_answer_needs_no_flag():
    write("pred.json", json.dumps(dict(zip(TABLE.id[::-1], TABLE.guess[::-1], strict=True))))
    write("true.json", json.dumps(dict(zip(TABLE.id, TABLE.label, strict=True))))
    assert scores("pred.json", "true.json", "-m", "f1")["f1"] == F1


def test_a_table_may_come_through_a_pipe():
    reading, writing = os.pipe()
    with os.fdopen(reading) as _:
        with os.fdopen(writing, "w", encoding="utf-8") as pipe:
            pipe.write(csv(TABLE))
        assert scores(f"/dev/fd/{reading}", *COLUMNS, "-m", "f1")["f1"] == F1


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_fields_within_records_have_dotted_names(extension):
    records = [
        {"doc": {"gold": 1}, "p": {"a": 0.1, "b": 0.9}, "out": [[-3.0, 0.0], [-1.0, 1.0]]},
        {"doc": {"gold": 0}, "p": {"a": 0.3, "b": 0.7}, "out": [[-1.0, 0.0], [-2.0, 9.0]]},
    ]
    name = write(
        f"t.{extension}",
        SAVED["lines.jsonl" if extension == "jsonl" else "table.parquet"](pd.DataFrame(records)),
    )
    flags = (name, "--target-column", "doc.gold", "--pred-column")
    assert scores(*flags, "out.*.0", "-m", "accuracy") == {"accuracy": 1}
    assert scores(*flags, "p.*", "-m", "accuracy") == {"accuracy": 0.5}
    assert scores(*flags, "out.1.1", "-m", "mae") == {"mae": 4.5}
    assert "Name a field within it" in refusal("score", *flags, "out", "-m", "accuracy")
    assert "'doc.gold', 'p.a'" in refusal("score", *flags, "q", "-m", "accuracy")


HEAD = "id,guess,label\n"
BAD_ROWS = {
    "empty.csv": (HEAD + "1,a,a\n\n2,,b\n", "row 2 (line 4): 'guess' is empty"),
    "quoted.csv": (HEAD + '1,a,a\n2,"",b\n', "row 2 (line 3): it has no label"),
    "short.csv": (HEAD + '1,"a\nb",a\n2,b\n', "row 2 (line 4): 'label' is empty"),
    "long.csv": ("title\n" + HEAD + "1,a,a\n2,b,c,d\n", "line 4: it has more cells than the 3"),
    "cut.csv": (HEAD + '1,a,a\n2,b,"c\n3,a,a\n', "a quote starts a cell and does not end it"),
    "note.csv": (HEAD[:-1] + ',note\n1,a,a,x\n2,b,b,"y\n3,a,b,z\n', "row 2: a quote starts"),
    "joined.csv": (HEAD + "1,a,a\n" + HEAD + "2,b,b\n", "row 2 (line 3): it repeats the header"),
    "twice.csv": (
        HEAD + "1,a,a\n01,b,b\n1,a,b\n",
        "row 3 (line 4): the id '1' is also the id of row 1",
    ),
    "no id.csv": (HEAD + "1,a,a\n ,b,b\n", "row 2 (line 3): 'id' is empty"),
    "nan.csv": (HEAD + "1,0,1\n2,NaN,0\n", "row 2 (line 3): it has no label"),
    "codes.csv": (HEAD + "1,250,250.0\n2,250,250.00\n", "may be one label or two"),
    "columns.csv": ("id,guess,label,guess\n1,a,a,b\n", "'guess' names two columns"),
    "total.csv": (HEAD + "1,1,1\n2,2,3\nTotal,3,4\n,,\n", "'Total', seems to sum up"),
    "split.json": ('{"columns": ["id", "guess"], "data": [[1]]}', "do not fit its columns"),
    "header.csv": (HEAD, "has no rows"),
    "nothing.csv": ("", "is empty"),
    "latin.csv": ((HEAD + "1,\xe9,a\n").encode("cp1252"), "line 2: this is not UTF-8 text"),
    "quotes.tsv": ('id\tguess\tlabel\n1\t"a\tb\n2\tc"\td\n', "--format unquoted"),
    "null.jsonl": ('{"id":1,"guess":"a","label":"a"}\n\n{"id":2,"label":"a"}', "row 2 (line 3)"),
    "nan.jsonl": ('{"id":1,"guess":NaN,"label":"a"}\n', "row 1: 'guess' is empty"),
    "cut.jsonl": ('{"id":1,"guess":"a","label":"a"}\n{"id":2,"gue', "is not valid JSON Lines"),
    "bad.jsonl": ('{"id":1}\n{"id":2}\nx\n{"id":3}\n', "bad.jsonl, row 3 is not valid JSON Lines"),
    "comma.jsonl": ('{"id":1,}\n', "is not valid JSON Lines"),
    "twice.json": ('{"1": {"guess": "a", "label": "a"}, "1": {}}', "has the key '1' twice"),
    "nothing.json": ("{}", "is empty"),
    "text.parquet": (HEAD, "is not valid Parquet"),
    "cut.csv.gz": (gzip.compress((HEAD * 99).encode())[:-9], "is not a complete gzip file"),
    "book.xlsx": (HEAD, "Save it as CSV"),
    "text.npy": (HEAD, "has no ids"),
}


@pytest.mark.parametrize("name", BAD_ROWS)
def test_a_bad_row_is_named_and_never_dropped(name):
    content, cause = BAD_ROWS[name]
    line = refusal("score", write(name, content), *COLUMNS, "--id", "id", "-m", "accuracy")
    assert line.startswith(f"Error: {name}") and cause in line and "/tmp" not in line


@pytest.mark.parametrize("cell", ["NA", "nan", "1,234", "5%"])
def test_what_is_no_number_is_named(cell):
    write("t.csv", f"guess;label\n1;2\n{cell};3\n")
    line = refusal("score", "t.csv", *COLUMNS, "-m", "mae")
    assert f"t.csv, row 2 (line 3): {cell!r} is not a number" in line


@pytest.mark.parametrize("name", ["records.json", "lines.jsonl", "quoted.csv", "table.parquet"])
def test_a_file_that_is_cut_within_a_row_is_refused(name):
    content = SAVED[name](TABLE[:3])
    for lost in (2, 3, 9):
        line = refusal("score", write(name, content[:-lost]), *COLUMNS, "-m", "accuracy")
        assert line.startswith(f"Error: {name}")


def test_a_row_keeps_its_place_in_errors_after_a_join():
    write("pred.csv", "id,x\nb,oops\na,1\n")
    write("true.csv", "id,x\na,1\nb,2\n")
    assert "pred.csv, row 1 (line 2)" in refusal(
        "score", "pred.csv", "true.csv", "--id", "id", "-m", "mae"
    )


@pytest.mark.parametrize("files", [("few.csv", "all.csv"), ("all.csv", "few.csv")])
def test_an_id_on_one_side_only_is_named(files):
    write("all.csv", csv(TABLE))
    write("few.csv", csv(TABLE.drop([3, 7])))
    line = refusal("score", *files, *COLUMNS, "--id", "id", "-m", "f1")
    assert "all.csv, row 4 (line 5): the id '01' is not in few.csv, nor are 1 more" in line
    assert "58" in refusal("score", *files, *COLUMNS, "-m", "f1")


@pytest.mark.parametrize("kept", [["id"], ["x"], ["label"]])
def test_rows_in_another_order_are_not_joined_by_position(kept):
    write("true.jsonl", SAVED["lines.jsonl"](TABLE))
    write("pred.csv", csv(TABLE[[*kept, "guess"]]))
    assert scores("pred.csv", "true.jsonl", *COLUMNS, "-m", "f1")["f1"] == F1
    write("pred.csv", csv(TABLE[[*kept, "guess"]].iloc[::-1]))
    line = refusal("score", "pred.csv", "true.jsonl", *COLUMNS, "-m", "f1")
    assert f"different orders, as the column {kept[0]!r} shows" in line


@pytest.mark.parametrize("kind", ["csv", "parquet", "json"])
def test_the_index_of_pandas_shows_another_order_and_joins(kind):
    shuffled = TABLE.sample(frac=1, random_state=0)
    getattr(shuffled[["label"]], f"to_{kind}")(f"true.{kind}")
    getattr(TABLE[["guess"]], f"to_{kind}")(f"pred.{kind}")
    flags = (
        f"pred.{kind}",
        "--pred-column",
        "guess",
        f"true.{kind}",
        "--target-column",
        "label",
        "-m",
        "f1",
    )
    assert "as the column 'index' shows" in refusal("score", *flags)
    assert scores(*flags, "--id", "index")["f1"] == F1


def test_ids_of_any_name_show_the_order_and_outweigh_an_index():
    shuffled = TABLE.sample(frac=1, random_state=0)
    shuffled.rename(columns={"id": "PassengerId"})[["PassengerId", "label"]].to_csv("true.csv")
    shuffled[["id", "guess"]].reset_index(drop=True).to_csv("pred.csv")
    assert scores("pred.csv", "true.csv", *COLUMNS, "-m", "f1")["f1"] == F1
    write("pred.csv", csv(TABLE[["id", "guess"]]))
    assert "different orders" in refusal("score", "pred.csv", "true.csv", *COLUMNS, "-m", "f1")


def test_a_pattern_does_not_score_a_column_of_ids():
    for name, column in (("pred.csv", "x"), ("true.csv", "y")):
        TABLE[column].rename("v").rename_axis("sample").to_csv(name)
    flags = ("pred.csv", "true.csv", "--pred-column", "*", "--target-column", "*", "-m", "mae")
    assert "pass --id sample" in refusal("score", *flags)
    assert scores(*flags, "--id", "sample")["mae"] == MAE


def test_a_column_without_a_name_may_hold_its_number():
    write("p.csv", csv(pd.Series([1, 0, 0])))
    write("t.txt", "1\n0\n1\n")
    assert scores("p.csv", "t.txt", "--pred-column", "0", "-m", "mae")["mae"] == pytest.approx(
        1 / 3
    )


def test_a_last_row_that_is_named_like_a_summary_may_be_a_sample():
    write("t.csv", "rating,guess,label\ngood,1,2\naverage,1,2\naverage,1,2\n")
    assert scores("t.csv", *COLUMNS, "-m", "mae") == {"mae": 1}


@pytest.mark.parametrize("name", [None, "y_true", "Prediction"])
def test_a_header_in_a_text_file_is_not_scored(name):
    write("x.txt", csv(TABLE.x.rename(name)))
    write("y.txt", csv(TABLE.y.rename(name)))
    assert "starts with the header" in refusal("score", "x.txt", "y.txt", "-m", "mae")
    flags = ("--pred-column", name or "0", "--target-column", name or "0", "-m", "mae")
    assert scores("x.txt", "y.txt", *flags)["mae"] == MAE


def test_the_header_of_a_series_without_a_name_is_no_label():
    write("a.txt", csv(pd.Series(["cat", "dog"])))
    assert "starts with the header '0'" in refusal("score", "a.txt", "a.txt", "-m", "accuracy")


def test_the_quotes_of_a_csv_column_are_not_scored():
    write("a.txt", csv(pd.Series(["yes, he said", "no", 'a "b"']), header=False))
    assert "CSV's quotes" in refusal("score", "a.txt", "a.txt", "-m", "wer")


def test_columns_pair_by_name_whatever_parts_the_words():
    write("pred.csv", "wind_speed,air_temp\n2,1\n5,3\n")
    write("true.csv", "air temp,wind speed\n1,2\n3,6\n")
    flags = ("--pred-column", "*", "--target-column", "*", "-m", "mae")
    assert scores("pred.csv", "true.csv", *flags) == {"mae": 0.25}


def test_points_that_may_be_between_thousands_are_refused():
    write("t.csv", "guess;label\n321.000;5\n950;7\n")
    assert "decimals or thousands" in refusal("score", "t.csv", *COLUMNS, "-m", "mae")


def test_a_column_that_is_not_named_is_asked_for():
    write("t.csv", "Results\n" + TABLE.to_csv())
    for flags in ((), ("--pred-column", "pred")):
        line = refusal("score", "t.csv", *flags, "-m", "f1")
        assert line.endswith("its columns are 'id', 'guess', 'label', 'x', 'y'")
    assert "--target-column" in refusal("score", "t.csv", *COLUMNS[:2], "-m", "f1")
    assert "is both" in refusal("score", "t.csv", *COLUMNS[:3], "guess", "-m", "f1")
    assert "no column 'z' for --unit" in refusal(
        "score", "t.csv", *COLUMNS, "--unit", "z", "-m", "f1"
    )


def test_a_first_row_of_data_is_not_taken_for_a_header():
    write("one.csv", "1\n0\n1\n")
    assert "--format lines" in refusal("score", "one.csv", "one.csv", "-m", "mae")
    assert "3 lines" in printed("score", "one.csv", "one.csv", "-m", "mae", "--format", "lines")
    write("two.csv", "0.3,0.7\n0.6,0.4\n")
    flags = ("--pred-column", "*", "--target-column", "*", "-m", "mae")
    assert "has no header" in refusal("score", "two.csv", "two.csv", *flags)


def test_quotes_may_be_part_of_a_tab_separated_text():
    write("t.tsv", 'guess\tlabel\n"Go" he said\t"Go" she said\n"a\tb"\n')
    assert "--format unquoted" in refusal("score", "t.tsv", *COLUMNS, "-m", "wer")
    assert scores("t.tsv", *COLUMNS, "-m", "wer", "--format", "unquoted") == {"wer": 0.5}


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array(["a", None]), "dtype=str"),
        (np.zeros((2, 2, 2)), "shape (2, 2, 2)"),
        (np.array([1, np.nan]), "a.npy, row 2: 'nan' is not a number"),
    ],
    ids=["objects", "maps", "nan"],
)
def test_a_bad_array_is_named(array, cause):
    np.save("a.npy", array)
    assert cause in refusal("score", "a.npy", "a.npy", "-m", "mae")


def test_names_and_labels_stay_text_in_the_csv():
    write("t.csv", "=id,guess,label,g\n01,=1+1,NA,-x\n1,NA,NA,@y\n")
    printed(
        "score",
        "t.csv",
        *COLUMNS,
        "--id",
        "=id",
        "--group",
        "g",
        "-m",
        "accuracy",
        "--csv",
        "o.csv",
    )
    assert Path("o.csv").read_text().splitlines() == [
        '"\'=id","g","target","pred","accuracy"',
        '"01","\'-x","NA","\'=1+1",0.0',
        '"1","\'@y","NA","NA",1.0',
    ]


def test_a_row_that_is_ignored_has_no_score_in_the_csv():
    write("t.csv", "guess,label\n1,1\n0,-100\n0,1\n")
    found = scores("t.csv", *COLUMNS, "-m", "accuracy(ignore_index=-100)", "--csv", "o.csv")
    assert found == {"accuracy": 0.5}
    assert [row["accuracy"] for row in rows_of("o.csv")] == ["1.0", "", "0.0"]


def test_flags_that_would_have_no_effect_are_refused():
    write("t.csv", csv(TABLE))
    flags = ("score", "t.csv", *COLUMNS, "-m", "f1")
    assert "leave out --pred-suffix" in refusal(*flags, "--pred-suffix", "x4")
    assert "leave out --unit" in refusal("score", "a", "b", "-m", "psnr", "--unit", "u")
    assert "give TARGET" in refusal("score", "a", "-m", "psnr")
    assert "reads only PRED" in refusal(
        "score", "t.csv", "--pred-column", "x", "--target-column", "y", "-m", "mean"
    )
