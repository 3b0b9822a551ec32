"""What docs/bundle.md and docs/devices.md state or show is so."""

import re

import pytest
from phone_support import RUNNER_SOURCE, build_with_cmake, run, text_request

from qnn_export import ExportError
from qnn_export.bundle.manifest import Manifest
from qnn_export.htp.socs import SOCS
from qnn_export.pipeline.chips import check_recipe_runs
from qnn_export.recipes import load_recipe

ROOT = RUNNER_SOURCE.parent
BUNDLE, DEVICES = ((ROOT / "docs" / name).read_text() for name in ("bundle.md", "devices.md"))
# Twice, as an app may drop its runner and make another.
MAIN = """
#include <iostream>
int main(int count, char** words) {
  std::vector<int64_t> ids;
  for (int i = 2; i < count; ++i) ids.push_back(std::stoi(words[i]));
  for (int run = 0; run < 2; ++run) {
    qnn_runner::Runner runner(words[1]);
    for (const int64_t token : answer(runner, ids, 4)) std::cout << "token " << token << std::endl;
  }
}
"""


def test_every_key_of_the_manifest_is_described():
    section = BUNDLE.partition("## Manifest")[2].partition("## Methods")[0]
    firsts = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", firsts)) == set(Manifest.model_fields)


def test_the_table_of_socs_and_recipes():
    recipes = {path.stem: load_recipe(path.stem) for path in (ROOT / "recipes").glob("*.toml")}

    def accepted(soc, has_tower):
        for name, recipe in recipes.items():
            try:
                check_recipe_runs(recipe, soc, has_tower)
            except ExportError:
                continue
            yield name

    listed = {}
    for row in re.findall(r"^\| V(\d+) \|(.*)\|(.*)\|(.*)\|$", DEVICES, re.MULTILINE):
        socs, every, text = (set(re.findall(r"[\w-]+", cell)) for cell in row[1:])
        every = set(recipes) if every == {"all"} else every
        listed |= dict.fromkeys(socs, (int(row[0]), every, every | text))
    assert listed == {
        name: (soc.architecture, set(accepted(soc, True)), set(accepted(soc, False)))
        for name, soc in SOCS.items()
    }


@pytest.mark.slow
def test_an_app_embeds_the_runner(kit, twin, emulated, tmp_path):
    def block(language):
        return re.search(f"```{language}\n(.*?)```", BUNDLE, re.DOTALL)[1]

    opening = "cmake_minimum_required(VERSION 3.28)\nproject(app CXX)\nadd_executable(app a.cpp)\n"
    (tmp_path / "CMakeLists.txt").write_text(opening + block("cmake"))
    (tmp_path / "a.cpp").write_text(block("cpp") + MAIN)
    (tmp_path / "qnn-export").symlink_to(ROOT)
    build_with_cmake(tmp_path, tmp_path / "build")

    model = emulated("qwen2_vl")
    request = text_request(model, 7)
    words = twin("qwen2_vl"), *map(str, request.ids.tolist())
    printed = run(tmp_path / "build" / "app", *words, LD_LIBRARY_PATH=str(kit))
    wanted = [str(token) for token in model.engine.generate(request, 4)]
    assert wanted
    assert re.findall(r"^token (\d+)$", printed, re.MULTILINE) == wanted * 2
