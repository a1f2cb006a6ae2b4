"""`xutils score` beside the usual scripts, each as a process: `python -m benchmarks.command`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from skimage import data

from benchmarks.harness import HEADER, Contender, Race

IMAGES, SIDES, ROUNDS = 200, (256, 512), 3
LOOP = """
import json, sys
from pathlib import Path
import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
scores = []
for path in sorted(Path(sys.argv[1]).iterdir()):
    pred, target = (np.asarray(Image.open(Path(folder, path.name))) for folder in sys.argv[1:])
    ssim = structural_similarity(
        target, pred, channel_axis=-1, gaussian_weights=True, use_sample_covariance=False
    )
    scores.append((peak_signal_noise_ratio(target, pred), ssim))
print(json.dumps(dict(zip(("psnr", "ssim"), np.mean(scores, axis=0)))))
"""
ROWS = 1_000_000
SCRIPT = """
import json, sys
import pandas as pd
from sklearn import metrics
path, pred, target, *truth = sys.argv[1:]
if truth:
    table = pd.read_csv(path).merge(pd.read_csv(truth[0], usecols=["id", target]), validate="1:1")
elif path.endswith("jsonl"):
    table = pd.read_json(path, lines=True)
elif path.endswith("csv"):
    table = pd.read_csv(path, usecols=[pred, target])
else:
    table = pd.read_parquet(path, columns=[pred, target])
if target == "y":
    print(json.dumps({"mae": metrics.mean_absolute_error(table[target], table[pred])}))
else:
    print(json.dumps({"f1": metrics.f1_score(table[target], table[pred], average="macro")}))
"""
# A child's peak counts that of the process it was forked from, so a small one starts it.
PEAK = """
import resource, subprocess, sys
subprocess.check_output([sys.executable, *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""
PROBLEMS = {
    "macro F1 of words": ("guess", "label", "f1"),
    "macro F1 of integers": ("guess_index", "label_index", "f1"),
    "MAE": ("x", "y", "mae"),
}


def example_table(rows: int) -> pd.DataFrame:
    rng, names = np.random.default_rng(0), np.array([f"class {i}" for i in range(10)], object)
    label, y = rng.integers(10, size=rows), rng.normal(size=rows)
    guess = np.where(rng.random(rows) < 0.8, label, rng.integers(10, size=rows))
    columns = {"guess": names[guess], "label": names[label], "x": y + rng.normal(size=rows), "y": y}
    ids = [f"sample {i}" for i in range(rows)]
    return pd.DataFrame({"id": ids, "guess_index": guess, "label_index": label, **columns})


def commands(problem: str, path: Path, *truth: str) -> tuple[list[str], list[str]]:
    pred, target, metric = PROBLEMS[problem]
    flags = ["--pred-column", pred, "--target-column", target, "-m", metric, "--json"]
    ours = ["-m", "xutils", "score", str(path), *truth, *flags, *["--id", "id"] * len(truth)]
    return ["-c", SCRIPT, str(path), pred, target, *truth], ours


def race_tables(root: Path) -> None:
    table, csv = example_table(ROWS), root / "table.csv"
    table.to_csv(csv, index=False)
    table.to_json(root / "table.jsonl", orient="records", lines=True)
    table.to_parquet(root / "table.parquet")
    table[["id", "guess_index"]].sample(frac=1, random_state=0).to_csv(
        root / "pred.csv", index=False
    )
    workloads = {
        f"{problem}, {kind}": commands(problem, root / f"table.{kind}")
        for kind in ("csv", "jsonl", "parquet")
        for problem in PROBLEMS
    }
    joined = commands("macro F1 of integers", root / "pred.csv", str(csv))
    for name, (theirs, ours) in (workloads | {"macro F1 of integers, joined": joined}).items():
        peer = program("pandas, scikit-learn", *theirs)
        race = Race(name, peer, [program("`xutils score`", *ours)], rtol=1e-9)
        race.run(ROUNDS)
        print(*race.rows(), sep="\n", flush=True)


def print_peaks(root: Path) -> None:
    for rows in (ROWS, 4 * ROWS):
        example_table(rows).to_csv(csv := root / "table.csv", index=False)
        theirs, ours = (
            int(subprocess.check_output([sys.executable, "-c", PEAK, *command]))
            for command in commands("MAE", csv)
        )
        print(f"peak MB for the MAE of {rows:,} rows: {theirs} by pandas, {ours} by xutils")


def write_folders(root: Path, side: int) -> list[str]:
    rng, photo = np.random.default_rng(0), data.astronaut()
    folders = [root / f"pred{side}", root / f"target{side}"]
    for number in range(IMAGES):
        target = np.roll(photo, rng.integers(512, size=2), axis=(0, 1))[:side, :side]
        pred = np.clip(target + rng.normal(0, 4, target.shape), 0, 255).astype(np.uint8)
        for folder, pixels in zip(folders, (pred, target), strict=True):
            folder.mkdir(exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{number:03}.png")
    return list(map(str, folders))


def program(name: str, *arguments: str) -> Contender:
    printed = []

    def run() -> None:
        printed.append(subprocess.check_output([sys.executable, *arguments]))

    return Contender(name, run, lambda: list(json.loads(printed[-1]).values()))


def main() -> None:
    print(*HEADER, sep="\n")
    with tempfile.TemporaryDirectory() as root:
        for side in SIDES:
            folders = write_folders(Path(root), side)
            score = ["-m", "xutils", "score", *folders, "-m", "psnr", "-m", "ssim", "--json"]
            race = Race(
                f"PSNR and SSIM of {IMAGES} RGB PNGs, {side} x {side}",
                program("scikit-image", "-c", LOOP, *folders),
                [program("`xutils score`", *score)],
                rtol=1e-6,
            )
            race.run(ROUNDS)
            print(*race.rows(), sep="\n", flush=True)
        race_tables(Path(root))
        print_peaks(Path(root))


if __name__ == "__main__":
    main()
