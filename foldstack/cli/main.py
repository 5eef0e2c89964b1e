"""The `foldstack` command. Each subcommand's implementation is imported lazily, so that `--help` starts quickly."""

import functools
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal
lazy from importlib.metadata import version as get_installed_version

import typer
from typer import Argument, Option

import foldstack
from foldstack.config.tasks import TASK_SPECS, TaskName
from foldstack.errors import FoldstackError
lazy from foldstack.cli.evaluate import print_evaluation_table
lazy from foldstack.cli.init import write_config
lazy from foldstack.cli.inspection import clean_store, draw_dag, show_plan
lazy from foldstack.cli.running import run_workflow
lazy from foldstack.devices import configure_process, get_cpu_count

# These are plain aliases because Typer does not resolve `type` statements.
ConfigOption = Annotated[Path, Option(metavar="FILE", help="The experiment's config file.")]
TargetArgument = Annotated[Literal["ensemble", "bundle"], Argument(help="The workflow target.")]
BundleArgument = Annotated[Path, Argument(help="A bundle's directory, such as bundles/latest.")]
JoinOption = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A table to join, with the rows' passages or other columns.")
]
TrustCodeOption = Annotated[bool, Option("--trust-code", help="Allow the plugins in the bundle to be executed.")]
EncodingOption = Annotated[str | None, Option(help="The file's encoding. By default, that of the training files.")]
SheetOption = Annotated[str | None, Option(help="The sheet to read from a workbook.")]
ThreadsOption = Annotated[int | None, Option(min=1, help="The number of threads. By default, all cores.")]

app = typer.Typer(
    help="From a labelled text table to a cross-validated, stacked ensemble. Start with `init`, then `run`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _register_command[**P](**context_settings: Any) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Register a subcommand that reports a `FoldstackError` or `OSError` without a traceback, and exits with 1."""

    def decorate_command(command: Callable[P, None]) -> Callable[P, None]:
        @functools.wraps(command)
        def run_command(*args: P.args, **kwargs: P.kwargs) -> None:
            logging.basicConfig(format="%(message)s")
            logging.getLogger("foldstack").setLevel(logging.INFO)
            try:
                command(*args, **kwargs)
            except BrokenPipeError:
                raise
            except (FoldstackError, OSError) as error:
                print(error, file=sys.stderr)
                raise typer.Exit(1) from None

        return app.command(context_settings=context_settings)(run_command)

    return decorate_command


_ColumnOption = functools.partial(Option, metavar="COLUMN")
_FileOption = functools.partial(Option, metavar="FILE")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("foldstack", get_installed_version("foldstack"))
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    pass


@_register_command()
def init(
    train: Annotated[list[str], Argument(metavar="FILE...", help="One or more labelled files.")],
    text: Annotated[str | None, _ColumnOption(help="The text column. Word files have no columns.")] = None,
    target: Annotated[list[str] | None, _ColumnOption(help="A column to predict. Repeatable.")] = None,
    id: Annotated[str | None, _ColumnOption(help="The column that identifies each row.")] = None,
    group: Annotated[str | None, _ColumnOption(help="A column whose values never span folds.")] = None,
    passage: Annotated[str | None, _ColumnOption(help="The column with the source that the text is about.")] = None,
    context: Annotated[list[str] | None, _ColumnOption(help="A short column read with the text. Repeatable.")] = None,
    feature: Annotated[list[str] | None, _ColumnOption(help="An additional input column. Repeatable.")] = None,
    slice: Annotated[list[str] | None, _ColumnOption(help="A column used only in the report. Repeatable.")] = None,
    join: Annotated[list[str] | None, _FileOption(help="A table to join, such as the prompts.")] = None,
    key: Annotated[str | None, _ColumnOption(help="The column to join on.")] = None,
    test: Annotated[list[str] | None, _FileOption(help="A file to predict.")] = None,
    task: Annotated[
        TaskName | None, Option(metavar="NAME", help=f"{', '.join(TASK_SPECS)}. By default it is detected.")
    ] = None,
    preset: Annotated[Literal["fast", "balanced", "best"], Option(help="The training budget.")] = "balanced",
    multilingual: Annotated[bool, Option("--multilingual", help="Use multilingual encoders.")] = False,
    gpu: Annotated[bool | None, Option(help="Select models for a GPU. By default, if this machine has one.")] = None,
    encoding: Annotated[str | None, Option(help="The files' encoding, if it is not UTF-8.")] = None,
    sheet: SheetOption = None,
    output: Annotated[Path, Option("--output", "-o", help="The config file to write.")] = Path("config.yaml"),
) -> None:
    """Validate your data, and write a config for it."""
    if bool(join) != bool(key):
        raise FoldstackError("--join and --key must be used together: the table to join, and the column to join on.")
    data_options = {
        "train": train,
        "test": test,
        "join": join and {"file": join, "key": key},
        "id": id,
        "text": text,
        "context": context,
        "passage": passage,
        "targets": target,
        "group": group,
        "features": feature,
        "slices": slice,
        "encoding": encoding,
        "sheet": sheet,
    }
    data_section = {name: value for name, value in data_options.items() if value}
    write_config(output, data_section, task, preset, is_multilingual=multilingual, has_gpu=gpu)


@_register_command(allow_extra_args=True, ignore_unknown_options=True)
def run(
    context: typer.Context,
    slurm: Annotated[bool, Option("--slurm", help="Submit the jobs to a SLURM cluster.")] = False,
) -> None:
    """Train what is missing, and show the leaderboard.

    `foldstack run bundle` writes the model to deploy. Other arguments are passed to Snakemake, such as `--cores 4` (by
    default all) and `--configfile other.yaml`. A target must be the first argument.
    """
    raise typer.Exit(run_workflow(context.args, slurm=slurm))


@_register_command()
def plan(target: TargetArgument = "ensemble", configfile: ConfigOption = Path("config.yaml")) -> None:
    """List the jobs that would run, and the reason for each."""
    show_plan([configfile], target)


@_register_command()
def dag(
    output: Annotated[Path, Option("--output", "-o", help="The SVG file to write.")] = Path("dag.svg"),
    configfile: ConfigOption = Path("config.yaml"),
) -> None:
    """Draw the workflow, with folds and seeds collapsed."""
    draw_dag([configfile], output)


@_register_command()
def predict(
    bundle: BundleArgument,
    file: Annotated[Path, Argument(help="The rows to predict.")],
    output: Annotated[Path, Option("--output", "-o", help=".csv, .tsv, .parquet, .jsonl, .xlsx; for words, .txt too.")],
    join: JoinOption = None,
    scores: Annotated[bool, Option("--scores", help="Write scores instead of decisions.")] = False,
    soup: Annotated[bool, Option("--soup", help="Faster: average each encoder's weights over the folds.")] = False,
    int8: Annotated[bool, Option("--int8", help="Faster on a CPU: quantize encoders to 8-bit integers.")] = False,
    trust_code: TrustCodeOption = False,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    threads: ThreadsOption = None,
    device: Annotated[str | None, Option(help="cpu or cuda. By default, a GPU if one is available.")] = None,
) -> None:
    """Predict the rows of a file with a bundle.

    --soup and --int8 change predictions slightly: `foldstack evaluate` measures their effect on the score.
    """
    thread_count = threads or get_cpu_count()
    configure_process(thread_count)
    predictor = foldstack.load(bundle, trust_code=trust_code, threads=thread_count, device=device, soup=soup, int8=int8)
    row_count = predictor.predict_file(file, output, join=join or (), scores=scores, encoding=encoding, sheet=sheet)
    print(f"Wrote {row_count:,} predictions to {output}.")


@_register_command()
def evaluate(
    bundle: BundleArgument,
    file: Annotated[Path, Argument(help="Labelled rows that the bundle was not trained on.")],
    join: JoinOption = None,
    trust_code: TrustCodeOption = False,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Show a bundle's score and throughput on a CPU, with and without --soup and --int8."""
    thread_count = threads or get_cpu_count()
    configure_process(thread_count)
    load_bundle = functools.partial(foldstack.load, bundle, trust_code=trust_code, threads=thread_count, device="cpu")
    print_evaluation_table(
        lambda options: load_bundle(**options).evaluate(file, join=join or (), encoding=encoding, sheet=sheet)
    )


@_register_command()
def clean(
    configs: Annotated[list[Path] | None, Argument(metavar="[CONFIG...]", help="By default config.yaml.")] = None,
    skip_confirmation: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", "-n", help="Only show what would be removed.")] = False,
) -> None:
    """Remove the store entries that the configs no longer use."""
    clean_store(configs or [], lambda question: not dry_run and (skip_confirmation or typer.confirm(question)))
