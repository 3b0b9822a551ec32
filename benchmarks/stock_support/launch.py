"""Run stock ExecuTorch's Qualcomm LLM export, unmodified, inside its own environment."""

import ctypes
import importlib
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

FLOW = "executorch.examples.qualcomm.oss_scripts.llama.llama"


class StandIn(ModuleType):
    """A module in which every public name is an empty class, but for one decorator."""

    @staticmethod
    def implements(*_: object) -> Callable[[object], object]:
        return lambda function: function

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


def main() -> None:
    # torchtune needs these to import, and current torchao no longer supports them. Stock uses
    # torchtune only to read the checkpoint, which touches neither.
    for name in ("torchao.dtypes.nf4tensor", "torchtune.training.quantization"):
        sys.modules[name] = StandIn(name)

    # Importing torchao segfaults if Qualcomm's libraries were loaded before torch.
    importlib.import_module("torch")
    libraries = Path(os.environ["QNN_SDK_ROOT"], "lib", "x86_64-linux-clang")
    for name in ("libQnnSystem.so", "libQnnHtp.so"):
        ctypes.CDLL(str(libraries / name))

    runpy.run_module(FLOW, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
