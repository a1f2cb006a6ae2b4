"""The arguments of each command, and errors as single lines."""

import warnings
from pathlib import Path
from typing import Any

import click

from xutils.cli._terminal import one_line

_INPUT = click.Path(path_type=Path, readable=False)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)  # they may tell of files left out
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except BrokenPipeError:  # as into `head`, on which click ends quietly
                raise
            except OSError as error:
                cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            except MemoryError:
                cause = "out of memory: score fewer or smaller files, or use a machine with more"
            except (ValueError, ModuleNotFoundError) as error:
                cause = str(error)
            raise click.ClickException(one_line(cause))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {one_line(str(message))}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="xutils-ml")
def xutils() -> None:
    """Score files, and look into checkpoints, with no code."""


@xutils.command()
@click.argument("pred", type=_INPUT)
@click.argument("targets", metavar="TARGET...", type=_INPUT, nargs=-1, required=True)
@click.option(
    "-m",
    "--metric",
    "metrics",
    multiple=True,
    required=True,
    metavar="METRIC",
    help="Such as psnr or 'psnr(crop=4)'. Repeat it for more; `xutils metrics` lists them.",
)
@click.option(
    "--pred-suffix", metavar="TEXT", help="Drop this from PRED's file names to pair them."
)
@click.option("--target-suffix", metavar="TEXT", help="The same for TARGET.")
@click.option("--interval", is_flag=True, help="Add 95% bootstrap intervals.")
@click.option(
    "--compare",
    "other",
    type=_INPUT,
    metavar="OTHER",
    help="Score a second system too, and test OTHER minus PRED by a paired test.",
)
@click.option(
    "--csv",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write the scores of each file, line or image here.",
)
@click.option("--json", "as_json", is_flag=True, help="Print flat JSON in place of a table.")
def score(
    pred: Path,
    targets: tuple[Path, ...],
    metrics: tuple[str, ...],
    interval: bool,
    other: Path | None,
    csv: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a system's output, PRED, against the truth, TARGET.

    Both are folders of images or of audio, single such files, text files with a segment on each
    line, or COCO's JSON. The metrics say which. Translations, summaries and answers may have
    several TARGETs.

    \b
      xutils score restored/ originals/ -m psnr -m ssim
      xutils score old.txt truth.txt -m wer --compare new.txt
    """
    from xutils.cli._job import Request
    from xutils.cli._media import job_for
    from xutils.cli._scoring import as_flat_json, as_table, scored

    systems = [pred] if other is None else [pred, other]
    job = job_for(metrics, Request(systems, targets, **flags))
    report = scored(job, interval=interval, csv=csv)
    click.echo(as_flat_json(report) if as_json else as_table(report, job))


@xutils.command()
@click.argument("name", required=False)
def metrics(name: str | None) -> None:
    """List the metrics and their options, or explain the one called NAME."""
    from xutils.cli._listing import explanation, listing

    click.echo(listing() if name is None else explanation(name))


@xutils.command()
@click.argument("path")
@click.option(
    "--trust-pickle",
    is_flag=True,
    help="Read a file of torch.save with a torch below 2.10, where it could run code.",
)
def inspect(path: str, trust_pickle: bool) -> None:
    """Show what a checkpoint or weights file holds, without loading it.

    PATH is a run's folder or one of its steps, a safetensors, torch, .npz or Flax msgpack file, an
    Orbax checkpoint, or a Hugging Face model's folder.
    """
    from xutils.cli._inspecting import inspection

    click.echo(inspection(path, trust_pickle))
