"""The commands and their arguments. Errors and warnings are printed as single lines."""

import textwrap
import warnings
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

from xutils._util import repeated
from xutils.cli._reference import SCORE_REFERENCE
from xutils.cli._terminal import one_line

_INPUT = click.Path(path_type=Path, readable=False)
_FORMATS = ("lines", "kaldi", "conll", "trec", "csv", "tsv", "unquoted", "jsonl", "json", "parquet")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)  # some report skipped files
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except BrokenPipeError:  # for example when piped into `head`; click exits quietly
                raise
            except OSError as error:
                cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            except MemoryError:
                cause = "out of memory: score fewer or smaller files, or free some memory"
            except (ValueError, ModuleNotFoundError) as error:
                cause = str(error)
            raise click.ClickException(one_line(cause))


class _WithReference(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, text in SCORE_REFERENCE.items():
            with formatter.section(title):
                formatter.write_text(textwrap.dedent(text).strip())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {one_line(str(message))}", err=True)


def _one_value(_: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Refuse a flag that is repeated with another value, of which click would keep the last."""
    if len(set(values)) > 1:
        raise click.BadParameter(
            "it is given twice, with different values, but it takes only one", param=option
        )
    return values[0] if values else None


_single_option = partial(click.option, multiple=True, callback=_one_value)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="xutils-ml")
def xutils() -> None:
    """Score files and inspect checkpoints without writing code."""


@xutils.command(cls=_WithReference)
@click.argument("pred", type=_INPUT)
@click.argument("targets", metavar="[TARGET]...", type=_INPUT, nargs=-1)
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
    "--pred-column",
    "pred_columns",
    multiple=True,
    metavar="NAME",
    help="The column or JSON field of the predictions. For several, write a,b or 'p_*'.",
)
@click.option(
    "--target-column",
    "target_columns",
    multiple=True,
    metavar="NAME",
    help="The column or JSON field of the targets. Without TARGET, it is read from PRED.",
)
@click.option(
    "--id",
    "ids",
    multiple=True,
    metavar="NAME",
    help="The column that joins the files. By default their rows pair in order.",
)
@_single_option("--unit", metavar="NAME", help="The column to resample by, such as the speaker.")
@_single_option("--group", metavar="NAME", help="Score each value of this column separately.")
@click.option(
    "--format",
    "formats",
    multiple=True,
    type=click.Choice(_FORMATS),
    help="Override the file extension. Give it twice if PRED and TARGET differ in format.",
)
@_single_option("--pred-suffix", metavar="TEXT", help="Ignore this ending of PRED's file names.")
@_single_option(
    "--target-suffix", metavar="TEXT", help="Ignore this ending of TARGET's file names."
)
@_single_option(
    "--benchmark",
    metavar="NAME",
    help="Score images with the luma and crop of a super-resolution benchmark, such as set5.",
)
@_single_option(
    "--scale",
    type=click.FloatRange(min=0, min_open=True),
    metavar="FACTOR",
    help="The upscaling factor of --benchmark.",
)
@_single_option(
    "--protocol",
    metavar="NAME",
    help="The luma of --benchmark: basicsr (unrounded, the default) or matlab (rounded to 8 bits).",
)
@click.option("--luma", is_flag=True, help="Give luma=true to each image metric that takes it.")
@click.option("--interval", is_flag=True, help="Add 95% confidence intervals: see Intervals below.")
@click.option(
    "--compare",
    "others",
    type=_INPUT,
    multiple=True,
    metavar="OTHER",
    help="Score another file, folder or column of PRED too, and test OTHER minus PRED. Repeat it "
    "for a table of systems.",
)
@_single_option(
    "--table",
    type=click.Choice(["markdown", "latex", "csv"]),
    help="Print a table for a paper, with a row for each system.",
)
@_single_option(
    "--csv",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write the scores of each row, line, file or image here.",
)
@click.option("--json", "as_json", is_flag=True, help="Print flat JSON in place of a table.")
def score(
    pred: Path,
    targets: tuple[Path, ...],
    metrics: tuple[str, ...],
    others: tuple[Path, ...],
    table: Literal["markdown", "latex", "csv"] | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a system's output, PRED, against the truth, TARGET.

    PRED and TARGET are tables, .npy arrays, text files, TREC or COCO files, or folders of images,
    audio or transcripts. Translations, summaries and answers may have several TARGETs.

    \b
      xutils score results.csv --pred-column guess --target-column label -m accuracy
      xutils score old.txt truth.txt -m wer --compare new.txt
      xutils score restored/ originals/ -m psnr -m ssim
    """
    from xutils.cli import _output
    from xutils.cli._dispatch import job_for
    from xutils.cli._job import Request
    from xutils.cli._scoring import run_job

    if table and as_json:
        raise ValueError("--table and --json both replace the output: give one of them")
    systems = [pred, *others]
    if len(others) > 1 and not as_json:
        table = table or "markdown"
    if (table or len(others) > 1) and (twice := repeated(map(str, systems))):
        raise ValueError(f"{twice[0]} is given twice: each system is a row, so give it once")
    if len(flags["formats"]) > 2:
        raise ValueError("give --format once for all files, or twice: for PRED and for TARGET")
    if len(set(flags["formats"])) > 1 and not targets:
        raise ValueError("the second --format is for TARGET, and there is none: give it once")
    with job_for(metrics, Request(systems, targets, **flags)) as job:
        if table:
            write_out = partial(_output.as_table, job, table)
        else:
            write_out = partial(_output.as_json if as_json else _output.as_text, job)
        click.echo(run_job(job, write_out))
        if table:  # standard output holds the table alone, ready for a file
            click.echo("\n".join(_output.table_notes(job)), err=True)


@xutils.command()
@click.argument("features", type=_INPUT)
@click.argument("out", type=click.Path(path_type=Path))
@_single_option(
    "--column", metavar="NAME", help="The array of the features, in an .npz of several."
)
def statistics(features: Path, out: Path, column: str | None) -> None:
    """Write the mean and covariance of FEATURES, a .npy or .npz file, to the new .npz file OUT.

    OUT holds mu and sigma, which `xutils score -m frechet_distance` and pytorch-fid read. An
    existing file is never replaced.
    """
    from xutils.cli._features import write_statistics

    click.echo(one_line(write_statistics(features, column, out)))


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
    help="Read a torch.save file even with torch below 2.10, where loading it could run code.",
)
def inspect(path: str, trust_pickle: bool) -> None:
    """Show what a checkpoint or weights file holds, without loading it.

    PATH is a run's folder or one of its steps, a safetensors, torch, .npz or Flax msgpack file, an
    Orbax checkpoint, or a Hugging Face model's folder.

    Each array is listed with its name, dtype and shape. A run's folder shows each step's metrics,
    and the contents of the last step. A file that xutils wrote also shows its plain values, its
    tied arrays, and a model's class and arguments. A single safetensors file shows its metadata.

    A torch.save file needs torch, and is read whole if it is from before torch 1.6. Flax msgpack
    needs the extra `jax`, and Orbax also needs the extra `orbax`. PATH may be a URL, where only a
    single safetensors file or a run's folder is shown without a download.
    """
    from xutils.cli._inspecting import inspection

    click.echo(inspection(path, trust_pickle))
