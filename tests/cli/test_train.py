import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["anatomy", "--fold", "1"], "--fold needs --data and one of candidates"),
        (["calibration", "--fold", "2"], "--fold needs --data and one of candidates"),
        (["candidates", "--fold", "1", "--from-study", "study"], "--fold needs --data"),
        (["candidates", "--seed", "1"], "Only paper-comparison takes --seed"),
    ],
)
def test_train_option_of_another_recipe_is_refused(run_cli, tmp_path, arguments, cause):
    status, _, error = run_cli("train", *arguments, "--data", tmp_path, "--out", tmp_path / "out")
    assert status != 0
    assert cause in error
    assert not (tmp_path / "out").exists()
