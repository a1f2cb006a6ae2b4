"""The options that `--benchmark` and `--luma` give to the image metrics."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from xutils._engine import parameters_of, parse_metric_name, parse_metric_options, registered
from xutils.cli._job import Request
from xutils.metrics import benchmark_options

_CHANNELS = {False: "all channels", True: "unrounded luma", "rounded": "rounded luma"}


class ImageFlags:
    """Gives each metric those of the flags' options that it has. `specs` are as in `Job`."""

    def __init__(self, request: Request, specs: Mapping[str, str]) -> None:
        self._specs, self._options, self._title = specs, dict[str, Any](), list[str]()
        self._flag = "--benchmark" if request.benchmark else "--luma"
        if request.benchmark is None:
            request.refuse("there is no --benchmark", "scale", "protocol")
        elif request.scale is None:
            raise ValueError("--benchmark needs the upscaling factor: add it, as in --scale 4")
        else:
            self._read_benchmark(request.benchmark, request.scale, request.protocol)
        if request.luma and self._options.setdefault("luma", True) is not True:
            raise ValueError(
                f"--benchmark scores {_CHANNELS[self._options['luma']]} here, and --luma "
                f"{_CHANNELS[True]}: leave out one of them"
            )
        taken = [self.options_for(spec) for spec in specs.values()]
        if not any(taken):
            request.refuse(f"no metric takes {' or '.join(self._options)}", "benchmark", "luma")

    def _read_benchmark(self, name: str, scale: float, protocol: str | None) -> None:
        if protocol is None:
            protocol = parameters_of(benchmark_options)["protocol"]
        self._options = benchmark_options(name, scale, protocol)
        whose = f", protocol {protocol}" if self._options["luma"] else ""
        self._title = [f"{name} x{scale:g}{whose}"]

    def options_for(self, spec: str) -> dict[str, Any]:
        """Return the options that the metric takes. Raise if `spec` gives one another value.

        A network metric, which has no luma, keeps its own crop: many papers do not crop for it.
        """
        known = parameters_of(registered()[parse_metric_name(spec)])
        options = {name: value for name, value in self._options.items() if name in known}
        for name, stated in parse_metric_options(spec).items():
            if name in options and "luma" not in known:
                options[name] = stated
            elif options.get(name, stated) != stated:
                raise ValueError(
                    f"{spec} has {name}={stated!r}, but {self._flag} sets {name}="
                    f"{options[name]!r}: leave out one of them"
                )
        return options

    def footnotes(self) -> list[str]:
        """Name the benchmark and its protocol, and say what each metric scored."""
        if not self._options:
            return []
        names_by_note = defaultdict(list)
        for name, spec in self._specs.items():
            options = parse_metric_options(spec) | self.options_for(spec)
            crop = options.get("crop")
            border = f"border of {crop} cropped" if crop else "no crop"
            names_by_note[f"{_CHANNELS[options.get('luma', False)]}, {border}"].append(name)
        notes = [f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]
        return [*self._title, *notes]
