import base64
import io
import json
import shutil
from html.parser import HTMLParser

import pytest
from command_support import HOSTILE, STOP, photo
from PIL import Image

import qnn_export
from qnn_export.bundle.manifest import PartSummary
from qnn_export.report import measures
from qnn_export.report.chart import error_chart
from qnn_export.report.findings import Findings
from qnn_export.report.page import render


class Page(HTMLParser):
    """What a browser would make of it: the elements, and each section's text and table rows."""

    def __init__(self, content):
        super().__init__()
        self.elements, self.text, self.rows = [], {"": ""}, {}
        self._section, self._cells = "", None
        self.feed(content.decode())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
            self.text[self._section], self.rows[self._section] = "", []
        if tag == "tr":
            self._cells = []
        if tag == "td":
            self._cells.append("")

    def handle_endtag(self, tag):
        if tag == "tr":
            self.rows[self._section] += [self._cells] * bool(self._cells)
            self._cells = None

    def handle_data(self, data):
        self.text[self._section] += data
        if self._cells:
            self._cells[-1] = (self._cells[-1] + data).strip()

    def assert_inert(self):
        """It runs nothing and fetches nothing, and its links lead somewhere within it."""
        for tag, attributes in self.elements:
            assert tag not in ("script", "link", "iframe", "object", "form", "base")
            assert not any(name.startswith("on") for name in attributes)
            assert attributes.get("src", "data:image/jpeg;").startswith("data:image/jpeg;")
            assert attributes.get("href", "#").removeprefix("#") in self.text


@pytest.fixture
def report(command, tmp_path):
    def run(folder, *options):
        done = command("report", folder, "--out", tmp_path / "page.html", *options)
        assert done.status == 0, done.err
        (page := Page((tmp_path / "page.html").read_bytes())).assert_inert()
        return page

    return run


def _share(cell):
    return float(cell.removesuffix("%")) / 100


def test_the_page_gives_the_bundles_figures(report, bundle, command):
    folder = bundle("qwen2_vl")
    page, manifest = report(folder), json.loads((folder / "manifest.json").read_text())
    assert "left-out" not in page.text and f"{manifest['accuracy']['kl']:.4f}" in page.text[""]
    shown = page.rows["vision"] + page.rows["layers"]
    for (name, own, total, *_), part in zip(shown, manifest["parts"], strict=True):
        assert name == part["name"]
        wanted = part["own_error"] ** 0.5, part["total_error"] ** 0.5
        assert (_share(own), _share(total)) == pytest.approx(wanted, abs=1e-4)
    size = (folder / "model.pte").stat().st_size
    assert page.rows["sizes"][0][:2] == ["model.pte", f"{size / 1e6:.1f}\u00a0MB"]
    assert {"Vision tower", "Embeddings", "The rest"} < {row[0] for row in page.rows["sizes"]}
    places = {method: place for method, place, *_ in page.rows["delegation"]}
    assert places.pop("embed") == "CPU" and set(places.values()) == {"HTP"}
    assert page.rows["shards"][0][3] == f"{manifest['shard_checks'][0]['decibels']:.1f}\u00a0dB"

    small, large = page.rows["padding"]
    assert (small[0], large[0]) == ("24", "80") and 0 < _share(small[1]) < _share(large[1])
    assert 0 < _share(large[3]) < 0.03 and _share(large[4]) < 0.002

    estimate = json.loads(command("estimate", folder, "--json").out)
    assert "modelled, not measured" in page.text["speed"] and estimate["chip"] in page.text["speed"]
    cycles = {row[0].rstrip("*"): row[-2] for row in page.rows["speed"]}
    for name, cost in estimate["methods"].items():
        assert cycles[name] == f"{cost['cycles']:,}"


def test_a_leaking_mask_shows_as_drift(report, bundle, monkeypatch):
    from qnn_export.models.tower import Tile

    honest = Tile.padded

    def padded(tile, patches):
        wires = honest(tile, patches)
        return wires | {"mask": wires["mask"].new_ones(wires["mask"].shape)}

    monkeypatch.setattr(Tile, "padded", padded)
    _, large = report(bundle("qwen2_vl"), "--no-estimate").rows["padding"]
    assert _share(large[3]) > 0.1 and _share(large[4]) > 0.1


def test_every_shard_is_checked_on_request(report, bundle):
    rows = report(bundle("qwen2_vl"), "--all-shards", "--no-estimate").rows["shards"]
    assert {row[0] for row in rows} == {"prefill", "decode", "head", "vision_24", "vision_80"}
    assert min(float(row[3].split()[0]) for row in rows) > 35


def test_hostile_cases_stay_text(report, own_bundle, command, dictate, tmp_path):
    folder, name = own_bundle("qwen2_vl"), "x' onload='alert(3) & é"
    photo(size=(900, 600)).save(tmp_path / f"{name}.png")
    rows = [
        {"id": name, "image": f"{name}.png", "prompt": HOSTILE, "expected": f"1{HOSTILE}"},
        {"id": HOSTILE, "prompt": "A bad row quotes its id."},
    ]
    (cases := tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dictate(f"2{HOSTILE}", STOP)
    assert command("eval", folder, "--cases", cases, "--max-new-tokens", 100).status == 1
    page = report(folder, "--no-estimate")
    assert name in page.text["cases"] and page.text["cases"].count(HOSTILE) == 4
    (picture,) = [attributes for tag, attributes in page.elements if tag == "img"]
    assert picture["alt"].endswith(name)
    assert Image.open(io.BytesIO(base64.b64decode(picture["src"].split(",")[1]))).size == (320, 213)


def test_a_hostile_manifest_stays_text(bundle):
    from qnn_export.bundle.manifest import Widening

    model = qnn_export.load(bundle("llama"))
    manifest, name = model.manifest, "<img src=x onerror=alert(1)>"
    manifest.model, manifest.revision, manifest.recipe["name"] = f"/a/{name}", HOSTILE, HOSTILE
    change = Widening(what=HOSTILE, error_before=0.04, error_after=0.0001, added_bytes=2500)
    manifest.parts[0].widened.append(change)
    page = Page(render(model, Findings(manifest.shard_checks, left_out={"A": "caf\udce9"})))
    page.assert_inert()
    assert page.text[""].count(name) == 2 and HOSTILE in page.text[""]
    assert page.rows["widened"] == [["decoder.0", HOSTILE, "20.0%", "1.00%", "2.5\u00a0kB"]]


def test_results_must_be_this_bundles(report, bundle, own_bundle, command, refusal, tmp_path):
    (cases := tmp_path / "cases.txt").write_text("a||One")
    folder, results = own_bundle("llama"), tmp_path / "results.json"
    command("eval", bundle("qwen2_vl"), "--cases", cases, "--out", results, "--max-new-tokens", 1)
    assert "another bundle's results" in refusal("report", folder, "--results", results)
    shutil.copy(results, folder / "eval-cases.json")
    page = report(folder, "--no-estimate")
    assert "another bundle's results" in page.text["left-out"] and "cases" not in page.text
    results.write_text(results.read_text().replace('"thumbnail": null', '"thumbnail": "\\"><b>"'))
    assert "is not what" in refusal("report", folder, "--results", results)


def test_it_does_without_the_float_model(report, bundle, refusal, monkeypatch, tmp_path):
    def gone(*_):
        raise qnn_export.ExportError("The float model has gone.")

    monkeypatch.setattr(measures, "Reference", gone)
    page = report(bundle("qwen2_vl"), "--no-estimate")
    assert "has gone" in page.text["left-out"] and _share(page.rows["padding"][1][4]) < 0.002
    asked = "--source", tmp_path, "--out", tmp_path / "page.html"
    assert "has gone" in refusal("report", bundle("qwen2_vl"), *asked)


def test_it_replaces_only_its_own_page(own_bundle, command, refusal):
    folder = own_bundle("llama")
    for _ in range(2):  # the page does not spoil the bundle
        assert command("report", folder, "--no-estimate").out == f"Wrote {folder}/report.html.\n"
    (folder / "report.html").write_text("mine")
    assert "did not write it" in refusal("report", folder, "--no-estimate")
    assert (folder / "report.html").read_text() == "mine"


@pytest.mark.parametrize("peak", [0, 1e-9, 0.0004, 0.25, 1e6])
def test_the_chart_is_to_scale(peak):
    blank = {"structure": "", "inputs": [], "outputs": [], "formats": {}, "widened": []}
    parts = [
        PartSummary(name=f"decoder.{n}", weight_bytes=0, own_error=e / 4, total_error=e, **blank)
        for n, e in enumerate(peak * n / 59 for n in range(60))
    ]
    chart = error_chart(parts)
    (height, top), last = chart.ticks[-1], chart.columns[-1]
    assert height == pytest.approx(100) and 2 < len(chart.ticks) <= 6 and top >= peak**0.5
    assert (last.own * 2, last.total) == pytest.approx([100 * peak**0.5 / top] * 2)
    assert sum(bool(column.label) for column in chart.columns) <= 9
