"""A report is sections of text, tables, figures and galleries, written as one HTML file."""

import base64
import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""  # an interval, in small print
    best: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]

    def __str__(self) -> str:
        lines = [self.header, *([cell.text for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        padded = [[text.rjust(width) for text, width in zip(line, widths, strict=True)][1:] for line in lines]
        body = ["  ".join([line[0].ljust(widths[0]), *rest]) for line, rest in zip(lines, padded, strict=True)]
        return f"{self.title}\n{textwrap.indent(chr(10).join(body), '  ')}\n"


@dataclass(frozen=True)
class Chart:
    name: str  # of its PNG file
    figure: "Figure"
    caption: str


@dataclass(frozen=True)
class Gallery:
    title: str
    items: list[tuple[Image.Image, str]]  # a picture and its caption


@dataclass(frozen=True)
class Glossary:
    notes: list[tuple[str, str, str]]  # a term, its colour, and its explanation


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    blocks: Sequence[Table | Chart | Gallery | Glossary] = field(default_factory=list)


def write_page(folder: Path, title: str, lead: str, facts: dict[str, str], sections: list[Section]) -> Path:
    def chart_source(chart: Chart) -> str:
        path = folder / f"{chart.name}.png"
        chart.figure.savefig(path, dpi=130)
        return _data_uri("png", path.read_bytes())

    def picture_source(picture: Image.Image) -> str:
        picture.save(buffer := io.BytesIO(), "JPEG", quality=88)
        return _data_uri("jpeg", buffer.getvalue())

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters |= {"chart": chart_source, "picture": picture_source}
    page = environment.get_template("page.html").render(title=title, lead=lead, facts=facts, sections=sections)
    (path := folder / "report.html").write_text(page, encoding="utf-8", errors="backslashreplace")
    return path


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
