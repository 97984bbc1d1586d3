"""What self-contained HTML pages share: templates, inlined images and atomic writing."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.core.findings import DISCLAIMER

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_JINJA_ENVIRONMENT = Environment(
    loader=PackageLoader("napari_lungai.report", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_template(template_name: str, title: str, **values: Any) -> str:
    """Render a file in templates/ that extends base.html, with every value HTML-escaped."""
    return _JINJA_ENVIRONMENT.get_template(template_name).render(
        title=title, disclaimer=DISCLAIMER, **values
    )


def encode_figure_uri(figure: "Figure") -> str:
    """Return `figure` as an SVG data URI, which stays sharp in print."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return encode_data_uri(svg.getvalue(), "image/svg+xml")


def encode_data_uri(content: bytes, media_type: str = "image/png") -> str:
    """Return `content` as a base64 data URI."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def write_page(path: Path, html: str) -> None:
    """Write `html` atomically as UTF-8, creating the directory if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as partial_path:
        partial_path.write_text(html, encoding="utf-8")


def write_figure(path: Path, figure: "Figure") -> None:
    """Write `figure` atomically, in the format that the suffix of `path` names."""
    with write_atomically(path) as partial_path:
        figure.savefig(partial_path)
