import json

import numpy as np
import pytest

from napari_lungai.io.ratings.rating_files import read_ratings
from napari_lungai.stats.mrmc.analysis import analyze_ratings
from napari_lungai.stats.mrmc.obuchowski_rockette import VarianceComponents
from napari_lungai.stats.mrmc.sample_size import (
    TARGET_POWER,
    compute_power,
    find_required_case_count,
)
from support.simulated_readers import ROE_METZ_VARIANCES, estimate_type_i_error


def approximate(expected):
    return pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("study", "file"),
    [
        ("vandyke", "vandyke.csv"),
        ("vandyke", "layouts/vandyke.imrmc"),
        ("tony", "tony_marks.csv"),
        ("federica", "federica_marks.csv"),
        ("frocCr", "layouts/frocCr.xlsx"),
    ],
)
def test_evaluate_readers_published_study_matches_published_results(
    run_cli, shared_directory, study, file
):
    directory = shared_directory / "reference/mrmc"
    published = json.loads((directory / "expected.json").read_text())["studies"][study]
    status, output, error = run_cli("evaluate", "readers", directory / file, "--json")
    result = json.loads(output)
    assert (status, error, result["complete"]) == (0, "", True)
    main = result["measures"]["auc" if study == "vandyke" else "wafroc"]
    arms = dict(zip(published["modalities"], result["arms"], strict=True))
    if not file.endswith("imrmc"):  # which counts them from 0
        assert (result["arms"], result["readers"]) == (
            published["modalities"],
            published["readers"],
        )
    for count in ("normal_cases", "diseased_cases", "lesions"):
        assert result[count] == published[count]
    assert np.array(result["fom"]) == approximate(np.array(published["fom"]))
    assert result["fom_mean"] == approximate(published["fom_mean"])
    for part in ("ms_t", "ms_r", "ms_tr", "var", "cov1", "cov2", "cov3"):
        assert main["components"][part] == approximate(published[part])

    test = published["random_readers_random_cases"]
    for name in ("F", "ndf", "ddf", "p"):
        assert result[name.lower()] == approximate(test[name])
    for kind in published.keys() & {"fixed_readers", "fixed_cases"}:
        assert main[kind] == approximate(
            {name.lower(): value for name, value in published[kind].items()}
        )
    differences = {(pair["minus"], pair["arm"]): pair for pair in main["differences"]}
    for pair in test.get("differences", ()):
        actual = differences[tuple(arms[name] for name in pair["pair"])]
        assert [-actual["value"], actual["se"], actual["p"]] == approximate(
            [pair["estimate"], pair["se"], pair["p"]]
        )
        assert [-limit for limit in actual["interval"][::-1]] == approximate(pair["ci95"])
    for actual, arm in zip(main["arms"], test.get("each_modality", ()), strict=False):
        assert [actual["value"], actual["se"], actual["df"], *actual["interval"]] == approximate(
            [arm["estimate"], arm["se"], arm["df"], *arm["ci95"]]
        )


def test_f_test_equal_arms_has_type_i_error_of_4_to_6_percent():
    rates = [
        estimate_type_i_error(structure, 5, 50, trial_count=1500)
        for structure in ROE_METZ_VARIANCES
    ]
    assert 0.04 <= np.mean(rates) <= 0.06


def test_sample_size_van_dyke_pilot_matches_rjafroc(shared_directory):
    result = analyze_ratings(read_ratings(shared_directory / "reference/mrmc/vandyke.csv")).results
    components = result["measures"]["auc"]["components"]
    pilot = VarianceComponents(components.pop("arms"), components.pop("readers"), **components)
    effect = 0.043800322
    # RJafroc's stored answer for 10 readers and 165 cases.
    assert compute_power(pilot, 114, effect, 10, np.array([165])) == approximate([0.805419947])
    case_count = find_required_case_count(pilot, 114, effect, 10)
    just_under, enough = compute_power(
        pilot, 114, effect, 10, np.array([case_count - 1, case_count])
    )
    assert just_under < TARGET_POWER <= enough
    (plan,) = (plan for plan in result["next_study"]["plans"] if plan["observed"])
    assert plan["cases"][result["next_study"]["readers"].index(10)] == case_count
    assert find_required_case_count(pilot, 114, 0.001, 3) is None
