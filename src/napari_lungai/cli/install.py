"""`lungai install`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_lungai.cli.options import DeviceOption
from napari_lungai.cli.terminal import show_progress_bar
from napari_lungai.core.errors import InvalidArgumentError


def install_suspicion_model(
    run_directory: Annotated[
        Path | None, Argument(metavar="[RUN]", help="The --out directory of 'lungai benchmark'.")
    ] = None,
    model_name: Annotated[
        str | None, Option("--model", help="As named in its table. Default: the highest AUC.")
    ] = None,
    restore_shipped: Annotated[
        bool, Option("--shipped", help="Restore the suspicion model that came with the plugin.")
    ] = False,
    device: DeviceOption = "auto",
) -> None:
    """Train a benchmark's best model on all its nodules, and use it for every suspicion score."""
    if restore_shipped == (run_directory is not None):
        raise InvalidArgumentError(
            "It is not clear what to install; give either a benchmark's directory or --shipped."
        )
    if run_directory is None:
        from napari_lungai.models.benchmark_classifier import get_classifier_path

        get_classifier_path().unlink(missing_ok=True)
        print("The shipped networks give the suspicion.")
        return
    from napari_lungai.training.benchmark.install import install_classifier

    with show_progress_bar() as progress:
        model_directory = install_classifier(run_directory, model_name, device, progress)
    print(
        f"{model_directory.name} now gives the suspicion; 'lungai install --shipped' undoes this."
    )
