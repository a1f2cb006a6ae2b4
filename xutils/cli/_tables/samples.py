"""Reading the command's files into predictions and targets whose rows are paired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from xutils._util import repeated
from xutils.cli._job import Request
from xutils.cli._media import paired_files
from xutils.cli._tables import alignment, joining
from xutils.cli._tables.cells import ArrayCells, Cells
from xutils.cli._tables.formats import format_of, source_of
from xutils.cli._tables.lines import transcripts
from xutils.cli._tables.scratch import Scratch
from xutils.cli._tables.source import Column, Source, data_columns, list_columns, normalize
from xutils.cli._tables.table import StoredCells, Table

_TRANSCRIPTS = (".txt", ".lab", ".ref", ".hyp")


@dataclass(frozen=True)
class Samples:
    preds: Sequence[Cells]
    """The predictions of each system."""
    targets: Sequence[Cells]
    """The targets of each reference file."""
    ids: Sequence[Cells]
    unit: StoredCells | None
    group: Cells | None
    row_name: str
    system_columns: Mapping[int, str]
    """The column of each system that shares PRED's file with another, by the system's index."""


@dataclass(eq=False)
class _File:
    path: Path
    names: dict[str, Sequence[str]]
    """The columns that the flags name, by role: pred, target, and pred1 for system 1 if it is a
    column of PRED."""
    source: Source | None = None
    """None for a .npy file, which is read directly and has no table."""
    roles: dict[str, Sequence[Column]] = field(default_factory=dict)
    table: Table | None = None

    def cells(self, role: str) -> Cells:
        return self.table.cells[role] if self.table else ArrayCells(self.path)


def read_samples(scratch: Scratch, request: Request, metrics: Sequence[str]) -> Samples:
    """Open, join and validate the files. `metrics` are the names of the requested metrics."""
    files = _open_files(scratch, request, has_tags="entity_f1" in metrics)
    base = files[-len(request.targets)] if request.targets else files[0]
    by_id = bool(request.ids) or any(file.source and file.source.ids for file in files)
    for file in files:
        _choose_columns(file, request, by_id)
    others = [file for file in files[1:] if "pred" in file.names]
    for file in others:
        _match_first_system(file, files[0])
    extras = {
        role: _file_with_column([base, files[0]], role, name)
        for role, name in (("unit", request.unit), ("group", request.group))
        if name is not None
    }
    # Also compare the systems with each other: the targets may lack a column that shows the order.
    links = [(file, base) for file in files if file is not base]
    links += [(file, files[0]) for file in others if base is not files[0]]
    shared = {link: _order_columns(scratch, *link, request) for link in links}
    hashed: dict[_File, list[Column]] = {file: [] for file in files}
    for (file, partner), pairs in shared.items():
        hashed[file] += [column for column, _ in pairs]
        hashed[partner] += [column for _, column in pairs]
    for file in files:
        if file.source:
            file.table = Table(scratch, file.source, file.roles, hashed[file])
    if base.table and base.table.ids:
        joining.refuse_duplicate_ids(base.table)
    for file in files:
        # Only SQuAD's official script scores a file that leaves questions unanswered.
        are_answers = bool(file.source and file.source.is_mapping and "pred" in file.names)
        if file is not base:
            _join(file, base, are_answers and {*metrics} == {"squad"})
    for (file, partner), pairs in shared.items():
        if file.table and partner.table:
            alignment.check_order(file.table, partner.table, pairs)
    for file in others:
        for role in sorted(file.roles.keys() & {"target", "fingerprint"}):
            alignment.check_same_samples(file.cells(role), files[0].cells(role))
    role_cells = {role: file.table.cells[role] for role, file in extras.items() if file.table}
    first, remaining = files[0], iter(others)
    preds, system_columns = [first.cells("pred")], {}
    for system in range(1, len(request.systems)):
        if (role := f"pred{system}") in first.names:
            preds.append(first.cells(role))
            system_columns[0] = ",".join(request.pred_columns or preds[0].names)
            system_columns[system] = first.names[role][0]
        else:
            preds.append(next(remaining).cells("pred"))
    return Samples(
        preds=preds,
        targets=[file.cells("target") for file in files if "target" in file.names],
        ids=[base.cells(role) for role in base.table.ids] if base.table else [],
        unit=role_cells.get("unit"),
        group=role_cells.get("group"),
        row_name=base.source.row_name if base.source else "row",
        system_columns=system_columns,
    )


def _open_files(scratch: Scratch, request: Request, has_tags: bool) -> list[_File]:
    files = [_File(path, {"pred": request.pred_columns}) for path in request.systems]
    files += [_File(path, {"target": request.target_columns}) for path in request.targets]
    if request.target_columns and not request.targets:
        files[0].names["target"] = request.target_columns
    if any(file.path.is_dir() for file in files):
        request.refuse("these are folders", "pred_columns", "target_columns", "ids")
        for name in set(request.formats) - {"lines"}:
            raise ValueError(
                f"a file in a folder is one text: for --format {name}, join each folder's files"
            )
        pairs = paired_files(request, _TRANSCRIPTS)
        for i, file in enumerate(files):
            by_name = {name: paths[i] for name, paths in pairs.items()}
            file.source = transcripts(scratch, file.path, by_name, bool(request.formats))
        return files
    request.refuse("these are not folders", "pred_suffix", "target_suffix")
    for index, file in enumerate(list(files)):
        if 0 < index < len(request.systems) and _is_column(file.path, files[0]):
            files[0].names[f"pred{index}"] = [str(file.path)]
            files.remove(file)
            continue
        stated = request.formats[0 if "pred" in file.names else -1] if request.formats else None
        names = [name for columns in file.names.values() for name in columns]
        format_name = format_of(file.path, stated, bool(names or request.ids))
        if format_name == "conll" and not request.targets and file is files[0]:
            file.names.setdefault("target", ["-2"])  # as conlleval reads one file
            names += file.names["target"]
        if format_name != "npy":
            required = [*names, *request.ids]
            file.source = source_of(scratch, file.path, format_name, required, has_tags)
    return files


def _is_column(other: Path, pred: _File) -> bool:
    """Whether a value of --compare names columns of PRED instead of a file."""
    if not (pred.source and pred.source.columns):
        return False
    is_column = bool(pred.source.find([str(other)]))
    if is_column and other.exists():
        raise ValueError(
            f"--compare {str(other)!r} is both a file and a column of {pred.path}: give the file's "
            "absolute path, or rename the file to compare the column"
        )
    if not (is_column or other.exists()):
        raise ValueError(
            f"--compare {str(other)!r} is neither a file nor a column of {pred.path}: "
            f"{list_columns(pred.source.columns)}"
        )
    return is_column


def _choose_columns(file: _File, request: Request, by_id: bool) -> None:
    source, excluded = file.source, [*request.ids, request.unit or "", request.group or ""]
    excluded += [part for name in request.ids for part in name.split(",")]
    has_names = source is not None and bool(source.columns)
    if by_id and not (has_names or (source and source.ids)):
        raise ValueError(f"{file.path} has no ids to be joined by: give every file ids, or none")
    for role, names in file.names.items():
        if names and not has_names:
            raise ValueError(f"{file.path} has no named columns: leave out --{role}-column")
        if source is not None:
            file.roles[role] = source.named(names, excluded) or _only_column(source, role, excluded)
    if source is None:
        return
    if both := [x for x in file.roles.get("pred", ()) if x in file.roles.get("target", ())]:
        raise ValueError(f"the column {both[0].name!r} is both PRED's and TARGET's: name it once")
    if twice := repeated(column.name for role in file.names for column in file.roles[role]):
        raise ValueError(f"the column {twice[0]!r} is named twice: give --compare another column")
    if source.slices and normalize(request.group or "") != source.slices:
        raise ValueError(
            f"{file.path} has each sample once for each {source.slices}: pass --group "
            f"{source.slices}"
        )
    if by_id:
        ids = source.find(request.ids) or source.ids or source.named(request.ids)
        if not ids:
            raise ValueError(f"name the ids of {file.path} by --id: {list_columns(source.columns)}")
        file.roles |= {f"id{place}": [column] for place, column in enumerate(ids)}


def _only_column(source: Source, role: str, excluded: Sequence[str]) -> Sequence[Column]:
    """Return the column to score when no flag names one.

    A CSV file of one column still needs the flag, because its first row may be a sample.
    """
    others = data_columns(source.columns, excluded)
    if source.values or (len(others) == 1 and (len(source.columns) > 1 or not source.separator)):
        return source.values or others
    hint = ". If it has no header, pass --format lines" if len(source.columns) == 1 else ""
    raise ValueError(
        f"name a column of {source.path} by --{role}-column: {list_columns(source.columns)}{hint}"
    )


def _file_with_column(files: Sequence[_File], role: str, name: str) -> _File:
    """Return the first file that has the column `name`, and give the column `role` in that file."""
    for file in files:
        if file.source and (columns := file.source.find([name])):
            if len(columns) > 1:
                raise ValueError(
                    f"--{role} takes one column, but {name!r} names {len(columns)}: name one of "
                    "them, or add a column that combines them"
                )
            file.roles[role] = columns
            return file
    known = list_columns(files[0].source.columns if files[0].source else ())
    raise ValueError(f"{files[0].path} has no column {name!r} for --{role}: {known}")


def _match_first_system(file: _File, first: _File) -> None:
    """Order a second system's columns like the first's, and find what identifies its test set."""
    if not (file.source and first.source):
        return
    by_name = {normalize(column.name): column for column in file.roles["pred"]}
    names = [normalize(column.name) for column in first.roles["pred"]]
    if sorted(by_name) == sorted(names):
        file.roles["pred"] = [by_name[name] for name in names]
    truth = file.source.find([column.name for column in first.roles.get("target", ())])
    if truth and not any(column in file.roles["pred"] for column in truth):
        file.roles["target"] = truth
    if file.source.fingerprint and first.source.fingerprint:
        file.roles["fingerprint"] = file.source.fingerprint
        first.roles["fingerprint"] = first.source.fingerprint


def _order_columns(
    scratch: Scratch, file: _File, base: _File, request: Request
) -> list[tuple[Column, Column]]:
    """Return the pairs of columns with which to check that two files are in the same order.

    A join by id needs no check, unless the ids of both files are just row numbers.
    """
    if not (file.source and base.source):
        return []
    if "id0" in file.roles and not (
        request.ids
        and alignment.counts_rows(scratch, file.source, file.roles["id0"][0])
        and alignment.counts_rows(scratch, base.source, base.roles["id0"][0])
    ):
        return []
    scored = [column for role in file.names for column in file.roles[role]]
    return alignment.comparable_columns(file.source.columns, scored, base.source.columns)


def _join(file: _File, base: _File, may_be_unanswered: bool) -> None:
    if file.table and base.table and file.table.ids:
        joining.join_by_id(file.table, base.table, may_be_unanswered)
        return
    cells, base_cells = (x.cells(next(iter(x.names))) for x in (file, base))
    joining.check_counts(cells, base_cells, file.source.row_name if file.source else "row")
