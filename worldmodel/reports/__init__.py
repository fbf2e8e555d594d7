"""Self-contained HTML pages from plain blocks."""

from worldmodel.reports.blocks import (
    Badge,
    Banner,
    Block,
    Chart,
    Section,
    Table,
    Text,
    Tile,
    Tiles,
    format_value,
    text_table,
)
from worldmodel.reports.charts import COLOURS, GREY, INK
from worldmodel.reports.files import inert, json_text, write_text
from worldmodel.reports.page import render_page, write_page

__all__ = [
    "COLOURS",
    "GREY",
    "INK",
    "Badge",
    "Banner",
    "Block",
    "Chart",
    "Section",
    "Table",
    "Text",
    "Tile",
    "Tiles",
    "format_value",
    "inert",
    "json_text",
    "render_page",
    "text_table",
    "write_page",
    "write_text",
]
