"""The command line. Each command imports its implementation lazily, so --help is fast."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

from vapgn.config import (
    CompareConfig,
    EvaluateConfig,
    GenerateConfig,
    PrepareConfig,
    Split,
    TrainConfig,
)
from vapgn.console import print_status
from vapgn.errors import UserError
from vapgn.io.strict_json import format_json
from vapgn.viz.tables import format_counts, print_class_means, print_comparison, print_evaluation

_Flat = tyro.conf.arg(name="")


def demo(out: Path = Path("demo")) -> None:
    """Show the shipped model's predictions, then train a model for two minutes and show its own.

    Args:
        out: The directory for the shapes, the run and the plot.
    """
    from vapgn.demo import demo

    demo(out)


def generate(
    out: Annotated[Path, tyro.conf.arg(metavar="OUT")],
    /,
    config: Annotated[GenerateConfig, _Flat],
    recombine: Annotated[tuple[Path, Path] | None, tyro.conf.arg(metavar="SOURCE DATA")] = None,
    workers: int | None = None,
) -> None:
    """Write synthetic meshes to pretrain on: procedural ones, or recombinations of your own.

    Args:
        out: The directory to write to.
        recombine: Cut, join and deform the meshes of SOURCE that are in DATA's train split.
        workers: Processes to use. By default, one for each core.
    """
    from vapgn.generate import generate

    generate(out, config, recombine, workers)


def prepare(
    source: Annotated[Path, tyro.conf.arg(metavar="SOURCE")],
    data: Annotated[Path, tyro.conf.arg(metavar="DATA")],
    /,
    config: Annotated[PrepareConfig, _Flat],
    meshes: Path | None = None,
    workers: int | None = None,
) -> None:
    """Turn a data set into views, points and voxels. The same command resumes, or adds new shapes.

    Args:
        source: ShapeNet in any usual layout, ModelNet, or your own directory of meshes.
        data: The directory to write to.
        meshes: For 3D-R2N2's renderings: the ShapeNetCore directory, if it is not in SOURCE.
        workers: Processes to use. By default, one for each core.
    """
    from vapgn.data.prepare import prepare

    prepare(source, data, config, workers, meshes)


def train(
    data: Annotated[Path, tyro.conf.arg(metavar="DATA")],
    /,
    out: Path,
    config: Annotated[TrainConfig, _Flat],
    compile: bool = False,
    init: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None,
) -> None:
    """Train a network. The same command resumes an unfinished run.

    Args:
        data: Prepared data.
        out: The directory for the checkpoints and the logs.
        compile: Use torch.compile, which takes a minute or two to start.
        init: Fine-tune this run, or `shipped`. It sets --model, --recipe and --image-size.
    """
    from vapgn.train import train

    train(data, out, config, compile, init)


def evaluate(
    run: Annotated[Path, tyro.conf.arg(metavar="RUN")],
    data: Annotated[Path, tyro.conf.arg(metavar="DATA")],
    /,
    config: Annotated[EvaluateConfig, _Flat],
    split: Split = "test",
    report: Path | None = None,
    csv: Path | None = None,
    json: bool = False,
) -> None:
    """Score a run by class, and write a report with curves and typical and worst cases.

    Args:
        run: A training run's directory, or `shipped`.
        data: Prepared data.
        split: The shapes to score.
        report: The HTML file to write. By default, report-SPLIT.html in RUN.
        csv: Write each shape's scores to this file.
        json: Print one JSON object in place of the table.
    """
    from vapgn.evaluate import evaluate
    from vapgn.io.spreadsheet import check_csv_path, write_csv
    from vapgn.training.distributed import get_distributed_context
    from vapgn.viz.report import write_report

    directory = run if run.is_dir() else run.parent
    report = report or directory / f"report-{split}.html"
    if report.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{report} must end in .html")
    if csv:
        check_csv_path(csv)
    evaluation = evaluate(run, data, split, config)
    if get_distributed_context().is_main_process:
        _print_results(evaluation.summary(), json, print_evaluation)
        if csv:
            write_csv(csv, evaluation.get_shape_rows())
        write_report(evaluation, directory, report)
        print_status(f"The report: {report}")


def predict(
    paths: Annotated[list[Path], tyro.conf.arg(metavar="[RUN] IMAGE...")],
    /,
    out: Path,
    mask: Path | None = None,
    mesh: bool = False,
) -> None:
    """Turn images into point clouds, each as a PLY file and a plot.

    Args:
        paths: Images of one object each, or directories of them. A training run may come first,
            to use in place of the shipped model. The background must be plain or transparent,
            unless there is a mask or the `segment` extra.
        out: The directory to write to.
        mask: An image that is white on the object, or a directory of them named like IMAGE.
        mesh: Also reconstruct a surface, by ball pivoting. It needs the `mesh` extra.
    """
    from vapgn.predict import predict, split_run_and_images

    print(*predict(*split_run_and_images(paths), out, mask, mesh), sep="\n")


def export(
    run: Annotated[Path, tyro.conf.arg(metavar="RUN")],
    /,
    out: Path,
    voxels: bool = False,
    int8: bool = False,
) -> None:
    """Write a run's network as ONNX, with the preprocessing inside. It needs the `export` extra.

    Args:
        run: A training run's directory, or `shipped`.
        out: The .onnx file to write.
        voxels: Keep the voxel head.
        int8: Store the weights in 8 bits, for a quarter of the size.
    """
    from vapgn.export import export

    export(run, out, voxels, int8)
    print_status(f"{out}: {out.stat().st_size / 1e6:.1f} MB")


def compare(
    a: Annotated[Path, tyro.conf.arg(metavar="A")],
    b: Annotated[Path, tyro.conf.arg(metavar="B")],
    /,
    config: Annotated[CompareConfig, _Flat],
    ply: Path | None = None,
    picture: Path | None = None,
    csv: Path | None = None,
    workers: int | None = None,
    json: bool = False,
) -> None:
    """Measure how far one cloud or mesh is from another, or score a directory of them.

    Args:
        a: The prediction: a cloud or mesh file, or a directory of them.
        b: The reference. In directories, files pair by their relative paths without suffix.
        ply: Write A's points here, coloured by their distance from B.
        picture: Draw both clouds here, coloured by their distance from the other.
        csv: Write each shape's scores to this file.
        workers: Processes to use for directories. By default, one for each core.
        json: Print one JSON object in place of the table.
    """
    from vapgn.compare import compare

    results = compare(a, b, config, ply, picture, csv, workers)
    _print_results(results, json, print_class_means if a.is_dir() else print_comparison)
    if a.is_dir() and results["mean"]["scored"] < results["mean"]["total"]:
        raise UserError(f"the means cover only the scored shapes: {format_counts(results)}")


def _print_results(
    results: dict[str, Any], as_json: bool, print_table: Callable[..., None]
) -> None:
    if as_json:
        print(format_json(results, indent=2))
    else:
        print_table(results)


def run_command(arguments: Sequence[str] | None = None) -> None:
    tyro.extras.subcommand_cli_from_dict(
        {
            command.__name__: command
            for command in (demo, generate, prepare, train, evaluate, predict, export, compare)
        },
        prog="vapgn",
        description="One image to a point cloud. `vapgn --version` prints the version.",
        args=arguments,
    )
