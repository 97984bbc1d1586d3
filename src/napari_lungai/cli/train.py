"""`lungai train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_lungai.cli.options import DeviceOption
from napari_lungai.cli.terminal import show_progress_bar
from napari_lungai.core.errors import Refusal


def train(
    network: Annotated[
        str,
        Argument(
            help="anatomy, candidates, nine-views, second-opinion, segmentation, suspicion or "
            "lung-boxes; calibration, which is fitted on held-out patients; or paper-comparison, "
            "the 13 networks of the small-nodule paper."
        ),
    ],
    out: Annotated[Path, Option(help="The directory for weights, curves and checkpoints.")],
    data: Annotated[
        Path | None, Option(help="The directory with patients.csv and nodules/.")
    ] = None,
    scans: Annotated[
        list[Path] | None,
        Option(
            exists=True, file_okay=False, help="A directory of whole scans named by series UID."
        ),
    ] = None,
    reference: Annotated[Path | None, Option(help="The whole scans' nodules (LUNA16).")] = None,
    excluded: Annotated[Path | None, Option(help="Their other marks (LUNA16).")] = None,
    images: Annotated[
        Path | None, Option(help="For segmentation, instead of --data: a directory of scans.")
    ] = None,
    masks: Annotated[Path | None, Option(help="Masks of some of them, named alike.")] = None,
    patients: Annotated[
        Path | None, Option(help="A table of their seriesuid, patient_id and, if you like, split.")
    ] = None,
    reader_bits: Annotated[
        bool, Option("--reader-bits", help="Bits 0 to 3 of the masks are four readers' outlines.")
    ] = False,
    from_shipped: Annotated[
        bool | None,
        Option(
            "--from-shipped/--from-random",
            help="Where segmentation starts. Default: shipped for --images, random for --data.",
        ),
    ] = None,
    from_study: Annotated[
        Path | None, Option(help="Tune the shipped weights on a reader study's decisions.")
    ] = None,
    size: Annotated[str, Option(help="small, as shipped, or paper.")] = "small",
    imagenet: Annotated[
        bool, Option("--imagenet", help="Download ImageNet weights and start from them.")
    ] = False,
    steps: Annotated[int | None, Option(min=1, help="For each network or member.")] = None,
    seed: Annotated[
        int | None,
        Option(min=0, max=999_999, help="For paper-comparison: the training seed. Default: 0."),
    ] = None,
    fold: Annotated[
        int | None,
        Option(min=1, max=2, help="Train without this half of the scans, for the calibration."),
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Train one network on the `train` patients. The same command resumes a stopped run."""
    _check_seed(network, seed)
    _check_fold(network, fold, from_study)
    if from_study:
        has_other_source = any((data, scans, images, masks, imagenet, from_shipped is False))
        if has_other_source or size != "small":
            raise Refusal(
                "--from-study tunes the shipped weights on the study alone; "
                "drop the other sources and --size."
            )
        from napari_lungai.training.recipes.study_fine_tuning import train_from_study

        with show_progress_bar() as progress:
            print(*train_from_study(network, from_study, out, steps, device, progress), sep="\n")
        return
    if network != "segmentation" and (images or masks or from_shipped is not None):
        raise Refusal("Only segmentation takes --images, --masks or a start; give --data alone.")
    if data and (images or masks or patients):
        raise Refusal("--data has its own images, masks and patients; give either it or those.")

    from napari_lungai.training.data.dataset import DatasetPaths
    from napari_lungai.training.data.segmentation_sources import ImageMaskPaths
    from napari_lungai.training.recipes.calibration import fit_calibration
    from napari_lungai.training.recipes.dispatch import TrainingRecipe, train_network
    from napari_lungai.training.recipes.paper_comparison import run_paper_comparison
    from napari_lungai.training.recipes.segmentation import train_segmentation

    source: DatasetPaths | ImageMaskPaths
    if data:
        source = DatasetPaths(data, tuple(scans or ()), reference, excluded)
    elif images and masks:
        source = ImageMaskPaths(images, masks, patients, reader_bits)
    else:
        raise Refusal("There is nothing to learn from; give --data, or --images and --masks.")
    with show_progress_bar() as progress:
        if network == "segmentation" or isinstance(source, ImageMaskPaths):
            # The recipe refuses the options that segmentation does not have.
            TrainingRecipe(network, size, imagenet, steps)
            path, verdict = train_segmentation(source, out, steps, from_shipped, device, progress)
            print(verdict)
        elif network == "calibration":
            path = fit_calibration(source, out, device, progress)
        elif network == "paper-comparison":
            path = run_paper_comparison(source, out, steps, device, progress, seed or 0)
        else:
            recipe = TrainingRecipe(network, size, imagenet, steps, fold)
            path = train_network(recipe, source, out, device, progress)
    print(path)


def _check_seed(network: str, seed: int | None) -> None:
    if seed is not None and network != "paper-comparison":
        raise Refusal(f"Only paper-comparison takes --seed; drop it to train {network}.")


def _check_fold(network: str, fold: int | None, study_directory: Path | None) -> None:
    from napari_lungai.models.calibration import CALIBRATED_NETWORKS

    if fold and (study_directory or network not in CALIBRATED_NETWORKS):
        raise Refusal(f"--fold needs --data and one of {', '.join(CALIBRATED_NETWORKS)}.")
