from napari_lungai.core.digest import compute_file_sha256
from napari_lungai.models.registry import BUNDLED_WEIGHTS_DIRECTORY


def test_model_card_lists_checksums_of_bundled_weights():
    card = (BUNDLED_WEIGHTS_DIRECTORY / "MODEL_CARD.md").read_text(encoding="utf-8")
    files = list(BUNDLED_WEIGHTS_DIRECTORY.rglob("*.safetensors"))
    assert len(files) == 7
    assert [file.name for file in files if compute_file_sha256(file)[:12] not in card] == []
    assert sum(file.stat().st_size for file in files) < 25e6
