"""`xutils metrics`."""

import inspect
from collections.abc import Collection

from xutils._engine import parameters_of, parse_metric_name, registered
from xutils.cli._media import JOBS, jobs_of
from xutils.cli._terminal import columns


def listing() -> str:
    blocks = [_block(f"For {job.medium}", job.metric_names, job.fixed_options) for job in JOBS]
    others = sorted(name for name in registered() if not jobs_of(name))
    blocks.append(_block("For arrays, by xutils.metrics.create in Python", others, ()))
    hint = (
        "Give options as in -m 'psnr(luma=rounded, crop=4)'. `xutils metrics NAME` explains them."
    )
    return "\n\n".join([*blocks, hint])


def explanation(text: str) -> str:
    name = parse_metric_name(text, "see `xutils metrics`")
    fixed = [option for job in jobs_of(name) for option in job.fixed_options]
    parts = [f"{name}({_options(name, fixed)})", f"In Python: {inspect.getdoc(registered()[name])}"]
    if settled := [option for option in parameters_of(registered()[name]) if option in fixed]:
        parts.append(f"`xutils score` sets these by itself: {', '.join(settled)}.")
    return "\n\n".join(parts)


def _block(title: str, names: Collection[str], fixed: Collection[str]) -> str:
    rows = columns([[name, _options(name, fixed)] for name in names])
    return "\n  ".join([f"{title}:", *rows])


def _options(name: str, fixed: Collection[str]) -> str:
    defaults = parameters_of(registered()[name])
    return ", ".join(
        option if default is inspect.Parameter.empty else f"{option}={_written(default)}"
        for option, default in defaults.items()
        if option not in fixed and not option.startswith("_")
    )


def _written(default: object) -> str:
    if isinstance(default, tuple):
        return f"({', '.join(map(_written, default))})"
    return f"{default:g}" if isinstance(default, float) else repr(default)
