import base64
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from worldmodel.common.errors import InputError
from worldmodel.reports import (
    Badge,
    Banner,
    Chart,
    Section,
    Table,
    Text,
    Tile,
    Tiles,
    format_value,
    json_text,
    render_page,
    write_page,
)

AWKWARD = '<b id="x">温度 & $\\frac{1}$ {{ 2 }}</b>'


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.attributes, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.filterwarnings("error")
def test_text_stays_text_in_every_block_and_chart():
    text = AWKWARD
    chart = Chart(text, lambda axes: axes.plot([1, 9], label=text), text, text, text, log_y=True)
    blocks = [Text(text), Banner(text, [text]), Tiles([Tile(text, text, text)]), chart]
    html = render_page(text, [Section(text, [*blocks, Table([text], [[text, Badge(text)]])])], text)
    page = Parsed(html)
    assert page.texts.count(text) == 15
    assert "id" not in dict(page.attributes)
    assert all(value.startswith("data:") for name, value in page.attributes if name == "src")
    image = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]+)', html)[1]))
    assert list(image.itertext()).count(text) == 3


def test_the_callers_matplotlib_settings_neither_matter_nor_change():
    blocks = [Chart("Line", lambda axes: axes.plot([1, 2]))]
    plain = render_page("Title", blocks)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert render_page("Title", blocks) == plain
        assert matplotlib.rcParams["axes.facecolor"] == "black"


def test_matplotlib_loads_only_to_draw_and_pyplot_never():
    script = (
        "import sys; from worldmodel.reports import *; assert 'matplotlib' not in sys.modules;"
        "render_page('', [Chart('', lambda axes: axes.plot([1]))]);"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_file_is_replaced_only_when_asked(tmp_path):
    path = tmp_path / "new" / "page.html"
    write_page(path, "First", [])
    with pytest.raises(InputError, match="already exists"):
        write_page(path, "Second", [])
    assert "First" in path.read_text("utf-8")
    write_page(path, "Second", [], overwrite=True)
    assert "Second" in path.read_text("utf-8")
    with pytest.raises(InputError, match="Cannot write"):
        write_page(tmp_path, "A folder", [], overwrite=True)


def test_values_read_well():
    values = [None, np.nan, -np.inf, np.True_, np.int64(12345), 1234.5, np.float32(0.012345), "a"]
    shown = ["–", "–", "-∞", "yes", "12,345", "1,234", "0.0123", "a"]
    assert [format_value(value) for value in values] == shown


def test_json_is_strict():
    text = json_text(Tile("a", np.array([np.inf, -np.inf, np.nan, 1]), 1j))
    assert json.loads(text, parse_constant=pytest.fail) == {
        "label": "a",
        "value": ["Infinity", "-Infinity", None, 1],
        "note": [0, 1],
    }
