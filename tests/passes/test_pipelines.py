from pathlib import Path

import qnn_export.passes
from qnn_export.passes import PIPELINE
from qnn_export.passes.general import GENERAL_PIPELINE

PASSES = {path.stem for path in Path(qnn_export.passes.__file__).parent.glob("*.py")}
PASSES -= {"__init__", "general"}


def test_any_module_takes_every_pass_that_a_language_model_does():
    assert set(PIPELINE) <= set(GENERAL_PIPELINE)


def test_every_pass_is_in_a_pipeline_and_has_a_test():
    assert {rewrite.__name__ for rewrite in GENERAL_PIPELINE} == PASSES
    assert {
        name for name in PASSES if Path(__file__).with_name(f"test_{name}.py").exists()
    } == PASSES
