"""A step counter that is configured by command-line options and saved in `iter.txt`."""

import re
from argparse import ArgumentParser
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from xutils import distributed
from xutils._util import atomic_write, local_path, numbered_lines
from xutils.training import SectionTimer, StepCounter, period_ends

_DEFAULTS = {
    "total_nimgs": 25_000_000,
    "save_freq": 50_000,
    "evaluation_freq": 50_000,
    "print_freq": 480,
    "display_freq": 1600,
}


class IterationCounter:
    """Counts images in `steps_so_far`, and says when to save, evaluate, print and display.

    Unlike the original helper, this needs no GPU, and the main process writes `iter.txt`
    atomically. If that file is missing, the count starts at 0 with a message. A damaged file or an
    unknown `resume_iter` raises an error.

    Args:
        opt: The parsed options. It needs the options of `modify_commandline_options`, and
            `batch_size`, `dataset_mode`, `checkpoints_dir`, `name`, `isTrain` and `continue_train`.
            To resume, it also needs `resume_iter` and `pretrained_name`.
    """

    @staticmethod
    def modify_commandline_options(parser: ArgumentParser, is_train: bool) -> ArgumentParser:
        """Add `--total_nimgs` and the four frequencies.

        Args:
            parser: The program's parser.
            is_train: Unused.

        Returns:
            The same parser.
        """
        for name, default in _DEFAULTS.items():
            parser.add_argument(f"--{name}", default=default, type=int)
        return parser

    def __init__(self, opt: Any) -> None:
        self.opt = opt
        self.batch_size: int = opt.batch_size * (2 if "unaligned" in opt.dataset_mode else 1)
        self.iter_record_path = str(local_path(opt.checkpoints_dir) / opt.name / "iter.txt")
        self._counter = StepCounter()
        self._timer = SectionTimer(smoothing=0.98, warmup=0)
        self.time_measurements = self._timer.seconds
        if opt.isTrain and opt.continue_train:
            self.steps_so_far = self._resume_point()

    @property
    def steps_so_far(self) -> int:
        return self._counter.samples

    @steps_so_far.setter
    def steps_so_far(self, images: int) -> None:
        self._counter.samples = images

    def record_one_iteration(self) -> None:
        """Write the count to `iter.txt` if saving is due, then add a batch."""
        if self.needs_saving() and distributed.is_main():
            with atomic_write(self.iter_record_path) as file:
                file.write(f"{self.steps_so_far}\n".encode())
            print(f"Saved the iteration count, {self.steps_so_far}, to {self.iter_record_path}")
        self._counter.advance(self.batch_size)

    def needs_saving(self) -> bool:
        """Check `save_freq`.

        Returns:
            Whether the last batch completed a period.
        """
        return self._period_ended(self.opt.save_freq)

    def needs_evaluation(self) -> bool:
        """Check `evaluation_freq`.

        Returns:
            Whether the last batch completed a period; never at the start.
        """
        frequency: int = self.opt.evaluation_freq
        return self.steps_so_far >= frequency and self._period_ended(frequency)

    def needs_printing(self) -> bool:
        """Check `print_freq`.

        Returns:
            Whether the last batch completed a period.
        """
        return self._period_ended(self.opt.print_freq)

    def needs_displaying(self) -> bool:
        """Check `display_freq`.

        Returns:
            Whether the last batch completed a period.
        """
        return self._period_ended(self.opt.display_freq)

    def completed_training(self) -> bool:
        """Check `total_nimgs`.

        Returns:
            Whether that many images have been counted.
        """
        return bool(self.steps_so_far >= self.opt.total_nimgs)

    def time_measurement(self, name: str) -> AbstractContextManager[None]:
        """Time a block, and keep a moving average of its seconds per image.

        Args:
            name: The block's key in `time_measurements`.

        Returns:
            A context manager.
        """
        return self._timer.section(name, self.batch_size)

    def _period_ended(self, frequency: int) -> bool:
        return period_ends(frequency, self.steps_so_far - self.batch_size, self.steps_so_far)

    def _resume_point(self) -> int:
        choice, path = str(self.opt.resume_iter), Path(self.iter_record_path)
        if match := re.fullmatch(r"(\d+)(k?)", choice):
            images = int(match[1]) * (1000 if match[2] else 1)
        elif choice != "latest":
            raise ValueError(f'resume_iter must be like "latest", "50k" or "1200", got {choice!r}')
        elif self.opt.pretrained_name is not None:
            return 0
        elif path.exists():
            images = _read_count(path)
        else:
            print(f"There is no {path}: starting from iteration 0")
            return 0
        print(f"Resuming from iteration {images}")
        return images


def _read_count(path: Path) -> int:
    text = "\n".join(line for _, line in numbered_lines(path))
    if not text.isdecimal():
        raise ValueError(
            f"{path} is damaged: it should hold one whole number, but holds {text[:40]!r}. "
            "Correct it, or give the count as resume_iter"
        )
    return int(text)
