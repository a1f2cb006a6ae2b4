"""`xutils score` beside a scikit-image loop, each as a process: `python -m benchmarks.command`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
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


if __name__ == "__main__":
    main()
