"""Filling a model of 512 MB from a file: `python -m benchmarks.weights`.

Files are read from the page cache. Each peak of memory is that of a new process, on Linux.
"""

import argparse
import multiprocessing
import re
import tempfile
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from benchmarks import harness
from benchmarks.harness import Contender, Race
from xutils.serialization import load_weights, save

LAYERS = 16
INPUTS, OUTPUTS = 2048, 4096


def torch_model(layers: int = LAYERS, inputs: int = INPUTS, outputs: int = OUTPUTS) -> Any:
    return torch.nn.Sequential(*[torch.nn.Linear(inputs, outputs) for _ in range(layers)])


def nnx_model() -> Any:
    from flax import nnx

    rngs, ones = nnx.Rngs(0), nnx.initializers.ones
    layers = [nnx.Linear(INPUTS, OUTPUTS, kernel_init=ones, rngs=rngs) for _ in range(LAYERS)]
    return nnx.Sequential(*layers)


def with_safetensors(model: Any, path: Path) -> None:
    model.load_state_dict(safetensors.torch.load_file(path))


def race(title: str, model: Any, path: Path) -> Race:
    def contender(name: str, load: Any) -> Contender:
        def result() -> list[int]:
            for parameter in model.parameters():
                parameter.detach().zero_()
            load(model, path)
            return [zlib.crc32(tensor.cpu().numpy()) for tensor in model.state_dict().values()]

        return Contender(name, lambda: load(model, path), result)

    ours = [contender("torch", load_weights)]
    return Race(title, contender("safetensors", with_safetensors), ours, rtol=0)


def growth(make: Any, load: Any, path: Path) -> int:
    """The MB by which the resident memory peaks above that of the model."""

    def status(field: str) -> int:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    model = make()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = status("VmRSS")
    load(model, path)
    return (status("VmHWM") - before) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.weights", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=Path()) as name:
        folder, large, small = Path(name), torch_model(), torch_model(512, 512, 512)
        state = large.state_dict()
        safetensors.torch.save_file(state, folder / "plain")
        safetensors.torch.save_file(small.state_dict(), folder / "small")
        safetensors.torch.save_file({k: v.half() for k, v in state.items()}, folder / "half")
        save(folder / "ours", large)
        torch.save(state, folder / "pth")

        print(*harness.HEADER, sep="\n")
        for title, model, file in [
            ("tensors of 32 MB", large, "plain"),
            ("tensors of 1 MB", small, "small"),
            ("from float16", large, "half"),
            ("a file of ours, verified first", large, "ours"),
        ]:
            (each := race(title, model.to(options.device), folder / file)).run(options.rounds)
            print(*each.rows(), sep="\n", flush=True)

        print("\n| load | MB above the model |\n|---|---:|")
        for title, *arguments, file in [
            ("safetensors and load_state_dict", torch_model, with_safetensors, "plain"),
            ("torch from safetensors", torch_model, load_weights, "plain"),
            ("NNX from safetensors, transposed", nnx_model, load_weights, "plain"),
            ("torch from a .pth", torch_model, load_weights, "pth"),
        ]:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(f"| {title} | {pool.apply(growth, (*arguments, folder / file))} |")


if __name__ == "__main__":
    main()
