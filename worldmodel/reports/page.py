"""Blocks to one HTML page, which needs no other file, no script and no network."""

from collections.abc import Sequence

from worldmodel.common.storage import PathLike
from worldmodel.reports.blocks import Block, format_value
from worldmodel.reports.charts import image_address
from worldmodel.reports.files import write_text


def render_page(title: str, blocks: Sequence[Block], subtitle: str = "") -> str:
    """The page's HTML."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("worldmodel.reports", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {
        "kind": lambda block: type(block).__name__,
        "shown": format_value,
        "image": image_address,
    }
    return templates.get_template("page.html").render(title=title, subtitle=subtitle, blocks=blocks)


def write_page(
    path: PathLike, title: str, blocks: Sequence[Block], subtitle: str = "", overwrite: bool = False
) -> None:
    """Write the page. A file at `path` stays as it is, unless `overwrite`."""
    write_text(path, render_page(title, blocks, subtitle), overwrite)
