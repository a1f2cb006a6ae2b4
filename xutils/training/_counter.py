"""Counting training samples, and scheduling events that recur every so many samples."""

from collections.abc import Mapping
from typing import Any


class StepCounter:
    """Counts steps and samples, and tells when events are due.

    The counter has the attributes `steps`, `samples` and `done`. Several periods that end before
    the same call of `due` fire as one event. After a resume, an event that had not yet been checked
    in the saved step fires at the next check.

    Args:
        total: The number of samples after which the counter is `done`.
        every: Each event's period, in samples.

    >>> counter = StepCounter(total=100, every={"save": 40})
    >>> while not counter.done:
    ...     counter.advance(30)
    ...     if counter.due("save"):
    ...         print(counter.steps, counter.samples)
    2 60
    3 90
    4 120
    """

    def __init__(self, total: int | None = None, *, every: Mapping[str, int] | None = None) -> None:
        self.total = None if total is None else check_integer(total, "total")
        self.steps = 0
        self.samples = 0
        self._periods = {
            name: check_integer(period, f"the period of {name!r}", minimum=1)
            for name, period in (every or {}).items()
        }
        self._last_fired = dict.fromkeys(self._periods, 0)
        self._fired_in_this_step: set[str] = set()

    @property
    def done(self) -> bool:
        return self.total is not None and self.samples >= self.total

    def advance(self, samples: int) -> None:
        """Count one step.

        Args:
            samples: The number of samples in the step.
        """
        self.samples += check_integer(samples, "samples")
        self.steps += 1
        self._fired_in_this_step.clear()

    def due(self, name: str) -> bool:
        """Check for an event. It stays pending until checked, even across steps or a resume.

        Args:
            name: A key of `every`.

        Returns:
            Whether a period has ended since the event last fired. The answer stays the same for the
            rest of the step.
        """
        if name not in self._periods:
            raise ValueError(f"unknown event {name!r}: every= has {list(self._periods)}")
        if period_ends(self._periods[name], self._last_fired[name], self.samples):
            self._last_fired[name] = self.samples
            self._fired_in_this_step.add(name)
        return name in self._fired_in_this_step

    def state_dict(self) -> dict[str, Any]:
        """Return the state to save in a checkpoint.

        Returns:
            The counts, and when each event last fired.
        """
        return {"steps": self.steps, "samples": self.samples, "last_fired": dict(self._last_fired)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved state. `total` and `every` may have changed since it was saved.

        Args:
            state: The result of `state_dict`.
        """
        if missing := sorted(self.state_dict().keys() - state.keys()):
            raise ValueError(f"this is not the state of a StepCounter: it lacks {missing}")
        steps, samples = (check_integer(state[key], key) for key in ("steps", "samples"))
        self._last_fired = {
            name: int(state["last_fired"].get(name, samples)) for name in self._periods
        }
        self.steps, self.samples = steps, samples
        self._fired_in_this_step.clear()

    def __repr__(self) -> str:
        return f"<StepCounter: {self.steps} steps, {self.samples} of {self.total} samples>"


def period_ends(period: int, before: int, after: int) -> bool:
    """Whether a multiple of `period` lies in (before, after]."""
    return after // period > before // period


def check_integer(value: Any, name: str, minimum: int = 0) -> int:
    """Validate `value` and return it as an int. Accept floats such as 1e6, common in configs."""
    try:
        if int(value) == value and value >= minimum:
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
