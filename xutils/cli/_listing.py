"""`xutils metrics`."""

import inspect
from collections.abc import Collection

from xutils._engine import parameters_of, registered
from xutils._util import aligned_lines
from xutils.cli._dispatch import JOBS, jobs_of, metric_name


def listing() -> str:
    blocks = [_block(f"For {job.medium}", job.metric_names, job.fixed_options) for job in JOBS]
    others = sorted(name for name in registered() if not jobs_of(name))
    blocks.append(_block("For arrays, by xutils.metrics.create in Python", others, ()))
    hint = (
        "Give options as in -m 'psnr(luma=rounded, crop=4)'. `xutils metrics NAME` explains them."
    )
    return "\n\n".join([*blocks, hint])


def explanation(spec: str) -> str:
    name = metric_name(spec, "see `xutils metrics`")
    fixed = [option for job in jobs_of(name) for option in job.fixed_options]
    parts = [f"{name}({_options(name, fixed)})", f"In Python: {inspect.getdoc(registered()[name])}"]
    if settled := [option for option in parameters_of(registered()[name]) if option in fixed]:
        parts.append(f"`xutils score` sets these by itself: {', '.join(settled)}.")
    return "\n\n".join(parts)


def _block(title: str, names: Collection[str], fixed: Collection[str]) -> str:
    lines = aligned_lines([[name, _options(name, fixed)] for name in names], left=(0, 1))
    return "\n  ".join([f"{title}:", *lines])


def _options(name: str, fixed: Collection[str]) -> str:
    defaults = parameters_of(registered()[name])
    return ", ".join(
        option if default is inspect.Parameter.empty else f"{option}={_format_default(default)}"
        for option, default in defaults.items()
        if option not in fixed and not option.startswith("_")
    )


def _format_default(default: object) -> str:
    if isinstance(default, tuple):
        return f"({', '.join(map(_format_default, default))})"
    return f"{default:g}" if isinstance(default, float) else repr(default)
