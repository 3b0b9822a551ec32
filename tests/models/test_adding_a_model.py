"""The page on adding a model is true to the code."""

import re
from pathlib import Path

import pytest
import torch
import transformers as hf
from checkpoints import TEXT, edit_config, inputs_of, processor_of, randomize, write
from float_parts import float_logits

from qnn_export import ExportError, models
from qnn_export.models.family import Family
from qnn_export.models.tower import Tower

PAGE = (Path(__file__).parents[2] / "docs" / "adding-a-model.md").read_text()


def test_every_family_is_listed_with_its_short_file():
    rows = dict(re.findall(r"^\| `([a-z]\w*)` \|[^|]+\| `(\w+)\.py`", PAGE, re.MULTILINE))
    assert rows == {kind: place.split(".")[0] for kind, place in models.FAMILIES.items()}
    most = int(re.search(r"under (\d+) lines", PAGE)[1])
    for file in rows.values():
        assert Path(models.__file__).with_stem(file).read_text().count("\n") < most


@pytest.mark.parametrize("base", [Family, Tower])
def test_what_it_says_to_override_exists(base):
    named = set(re.findall(rf"`{base.__name__}\.(\w+)`", PAGE))
    assert named and named <= {*dir(base), *base.__annotations__}


def test_the_example_computes_what_transformers_does(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "FAMILIES", families := dict(models.FAMILIES))
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {"FAMILIES": families})
    model = hf.MistralForCausalLM(hf.MistralConfig(**TEXT, sliding_window=None)).eval()
    for name, weight in model.requires_grad_(False).named_parameters():
        randomize(name, weight)
    folder, inputs = write(tmp_path, "llama", model), inputs_of("llama", processor_of("llama"))
    wanted = model(**inputs).logits
    torch.testing.assert_close(float_logits(folder, inputs), wanted, atol=2e-4, rtol=0)

    edit_config(folder, sliding_window=4096)
    with pytest.raises(ExportError, match="sliding window"):
        models.load_family(folder)
