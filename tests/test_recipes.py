import pytest

from qnn_export import ExportError, cli
from qnn_export.htp.socs import SOCS, find_soc
from qnn_export.pipeline.chips import check_recipe_runs
from qnn_export.quantizer.grid import Float
from qnn_export.recipes import DEFAULT_RECIPE, Place, load_recipe, named_recipes

EXTENDS = 'extends = "w4a16-lpbq"\n'
RULE = EXTENDS + "[[rules]]\n"
DOWN = RULE + 'role = "mlp"\nlayers = [0, -1]\nprojections = ["down"]\nweights = "int8"\n'


@pytest.fixture
def written(tmp_path):
    def load(text):
        (tmp_path / "mine.toml").write_bytes(text.encode())
        return load_recipe(tmp_path / "mine.toml")

    return load


def test_the_command_lists_each_recipe_with_its_own_purpose(capsys):
    assert cli.main(["recipes"]) == 0
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert {"fp16", "w8a8", "w8a16", "w4a16", "w4a16-lpbq"} <= rows.keys()
    assert len(set(rows.values())) == len(rows)


@pytest.mark.parametrize("text", [DOWN, "\ufeff" + DOWN.upper().replace("\n", "\r\n\r\n")])
def test_a_file_changes_only_what_it_names(written, text):
    recipe = written(text)
    formats = [str(recipe.choose(Place("mlp", n, 3, "down")).weights) for n in range(3)]
    assert formats == ["int8", "lpbq32", "int8"]
    assert str(recipe.choose(Place("mlp", 0, 3, "up")).weights) == "lpbq32"
    assert recipe.choose(Place("kv_cache", 0, 3)).activations == 8


def test_fp16_weights_bring_fp16_activations(written):
    recipe = written(RULE + 'role = "vision"\nweights = "fp16"')
    assert recipe.choose(Place("vision")).activations is Float.HALF


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (EXTENDS + "budgte = 0.2", "'budgte', perhaps meant as 'budget'"),
        (RULE + 'role = "mlp"\nweigths = "int8"', "perhaps meant as 'weights'"),
        (RULE + 'role = "mlp"\nweights = "int8"\nbudget = 1.0', "before the first"),
        (RULE + 'role = "ffn"\nweights = "int8"', "role"),
        (RULE + 'role = "mlp"', "must set"),
        (RULE + 'role = "mlp"\nlayers = []\nweights = "int8"', "layers"),
        (
            RULE + 'role = "mlp"\nlayers = [0, 7]\nweights = "int8"',
            r"layers \[7\].*matches nothing",
        ),
        (RULE + 'role = "vision"\nweights = "int8"', "matches nothing"),
        (RULE + 'role = "mlp"\nactivations = "uint8"', "need uint16"),
        ('extends = "fp16"\nweights = "int8"', "both are fp16 or neither"),
        ('extends = "w3"', "extends 'w3'"),
        ("weights = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(written, text, cause):
    with pytest.raises(ExportError, match=cause):
        written(text).check_rules([Place("mlp", 0, 1, "down")])


def test_named_recipes_need_no_tower():
    for recipe in named_recipes():
        recipe.check_rules([Place("mlp", 0, 1, "down")])
        assert recipe.inherited_rules == len(recipe.rules)


@pytest.mark.parametrize(
    ("recipe", "soc", "tower", "mend"),
    [
        ("w8a16", "SM8450", False, "w4a16-lpbq"),
        ("w4a16-lpbq", "SM8450", True, "w4a16-v69"),
        ("w4a16-lpbq", "SM8350", False, "w4a16"),
        ("fp16", "SM8350", True, "w4a16-v68"),
    ],
)
def test_an_older_chip_names_the_recipe_to_use(recipe, soc, tower, mend):
    with pytest.raises(ExportError, match=rf"Use --recipe {mend}\.$"):
        check_recipe_runs(load_recipe(recipe), find_soc(soc), tower)
    check_recipe_runs(load_recipe(mend), find_soc(soc), tower)


def test_the_default_is_refused_only_before_v73():
    def refused(soc):
        try:
            check_recipe_runs(load_recipe(DEFAULT_RECIPE), soc, has_tower=True)
        except ExportError:
            return True
        return False

    assert all(refused(soc) == (soc.architecture < 73) for soc in SOCS.values())
