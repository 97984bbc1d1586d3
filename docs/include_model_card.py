"""A hook for mkdocs: the model card ships beside the weights, and is a page of the manual too."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

CARD = "../src/napari_lungai/models/weights/MODEL_CARD.md"
PAGE = "model-card.md"


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the model card to the manual's pages."""
    files.append(File.generated(config, PAGE, abs_src_path=str(Path(__file__).parent / CARD)))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Redirect links to the model card's source file to its page."""
    return markdown.replace(CARD, PAGE)
