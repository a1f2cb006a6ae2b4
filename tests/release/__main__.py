"""Writes a release's complete fixtures into `tests/release/VERSION`: `python -m tests.release`.

It needs Linux and the environment `.nox/shared`. Once a version is published, its folder is never
written again.
"""

import argparse
import gzip
import re
import shutil
import socket
import tempfile
from pathlib import Path

import numpy as np

import xutils as xu
from tests.libraries import ROOT
from tests.release import additions, complete, subjects, write, write_additions
from tests.release.write_additions import pickled, write_zipped
from tests.test_public_api import write_lists
from xutils import metrics as M
from xutils.serialization import Checkpointer, save, save_model, save_weights


def write_metrics(folder, scratch):
    write_additions.write_subjects(folder / "states.safetensors.gz", complete.SUBJECTS, scratch)


def write_checkpoints(folder, scratch):
    for name in ("one-process", "two-processes"):
        (folder / name).mkdir()
    write.write_checkpoints(folder / "one-process")
    write_additions.write_checkpoints(folder / "two-processes", scratch)
    ranked = Checkpointer(folder / "ranked", keep=1, best="loss", mode="min")
    for step, loss in enumerate([0.5, 0.25, 0.75]):
        ranked.save(step, {"weights": np.full(2, step)}, metrics={"loss": loss})
    for mark in folder.rglob(".xutils-job"):  # which names the machine
        mark.unlink()


def write_resumed_run_folder(folder, scratch):
    for loss in (0.5, 0.25):
        with xu.training.RunFolder(folder / "resumed-run") as run:
            run.log(f"époque {loss}")
            run.record({"loss": loss}, 10)


def write_files(folder, scratch):
    (folder := folder / "files").mkdir()
    expected = {}
    for library, make in complete.NETS.items():
        net = make(seed=0)
        save_model(folder / f"{library}-model.safetensors", net)
        for layout in ("torch", "flax"):
            save_weights(folder / f"{library}-weights-{layout}.safetensors", net, layout)
        expected[library] = complete.outputs_of(net)

    xu.seeding.set_seed(0)
    save(folder / "random.safetensors", xu.seeding.get_state())
    expected["draws"] = complete.draws()
    save(folder / "expected.safetensors", expected)
    save(folder / "tree.safetensors", complete.TREE)

    metric = M.FrechetDistance(3)
    state = metric.update(metric.init(), target=complete.FEATURES)
    metric.save_statistics(folder / "statistics.npz", state)

    reports = complete.reports()
    (folder / "report.json").write_text(reports["base"][0].to_json())
    (folder / "table.csv").write_text(xu.table(reports, format="csv", baseline="base"), "utf-8")


def write_pickles(folder, scratch):
    reports, evaluator = complete.reports(), subjects.feed(xu.Evaluator(subjects.suite()))
    comparisons = complete.comparisons(reports)
    loader = xu.seeding.ResumableLoader([1, 2, 3])
    next(loader)
    nets = [complete.torch_net(seed) for seed in (0, 1)]
    kept = write.other_objects() | {
        "collection": M.Collection(subjects.suite()),
        "evaluator": evaluator,
        "report": evaluator.compute(),
        "system": complete.system(0.2),
        "reports": reports,
        "comparisons": comparisons,
        "units_needed": comparisons["runs"].units_needed("acc", 0.05),
        "loader": loader,
        "weights": xu.serialization.LoadedWeights({"w": np.ones(2)}, ["bias"], ["head"]),
        "layers": xu.serialization.compare_layers(*nets, subjects.INPUTS, verbose=False),
    }
    write_zipped(folder / "objects.pickle.gz", pickled(kept))


def check_that_no_file_names_the_machine(folder):
    places = [Path.home(), ROOT, Path(tempfile.gettempdir())]
    marks = [re.escape(f"{place}/") for place in places]
    marks.append(rf"\b{re.escape(socket.gethostname())}\b")
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        # Only runs of text are searched, since an array's bytes may spell a short name by chance.
        text = b"\n".join(re.findall(rb"[ -~]{12,}", content)).decode()
        if found := re.findall("|".join(marks), text):
            raise SystemExit(f"{path.relative_to(folder)} holds {found}, so nothing was written")


WRITERS = (
    write_metrics,
    write_checkpoints,
    write_additions.write_run_folder,
    write_resumed_run_folder,
    write_files,
    write_pickles,
    write_additions.write_lightning,
)

if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    if (destination := additions.RELEASES / xu.__version__).exists():
        raise SystemExit(f"{destination} exists. If that version is not published yet, delete it")
    with tempfile.TemporaryDirectory() as draft:
        write_lists(Path(draft))
        for writer in WRITERS:
            with tempfile.TemporaryDirectory() as scratch:
                writer(Path(draft), Path(scratch))
        check_that_no_file_names_the_machine(Path(draft))
        shutil.copytree(draft, destination, copy_function=shutil.copyfile)
    destination.chmod(0o755)  # a temporary folder is private
