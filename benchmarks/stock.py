"""Export SmolLM2-135M-Instruct with stock ExecuTorch's Qualcomm flow and measure the cost.

Stock needs an older transformers than this project, so it gets its own environment.
Installing it and downloading the model are not measured.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from huggingface_hub import snapshot_download
from measure import Usage, measure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SUPPORT = Path(__file__).resolve().parent / "stock_support"
REPORTED_PACKAGES = {"executorch", "onnxruntime-qnn", "torch", "torchao", "transformers"}


@dataclass(frozen=True)
class StockExport:
    usage: Usage
    pte_bytes: int
    versions: dict[str, str]


def export_with_stock(work: Path) -> StockExport:
    """Export with stock's W8A16 recipe: SM8650, 128-token prefill and decode, context 1,024."""
    work = work.resolve()
    venv, run = work / "venv", work / "run"
    _install(venv)
    (packages,) = venv.glob("lib/python*/site-packages")
    checkpoint = Path(snapshot_download(MODEL, ignore_patterns=["onnx/*", "runs/*"]))

    shutil.rmtree(run, ignore_errors=True)
    libraries = run / "sdk" / "lib" / "x86_64-linux-clang"
    libraries.parent.mkdir(parents=True)
    libraries.symlink_to(packages / "onnxruntime_qnn")
    (run / "params.json").write_text(json.dumps(_params(checkpoint)))

    options = {
        "--decoder_model": "smollm2_135m",
        "--soc_model": "SM8650",
        "--model_mode": "hybrid",
        "--prefill_ar_len": "128",
        "--max_seq_len": "1024",
        "--params": "params.json",
        # One sample is the least that stock accepts, so calibration adds the least to its time.
        "--calib_samples": str(SUPPORT / "calibration.json"),
        "--artifact": "artifact",
        # Required, but used only when running on a phone.
        "--build_folder": "unused",
        "--prompt": "unused",
    }
    command = [str(venv / "bin" / "python"), str(SUPPORT / "launch.py"), "--compile_only"]
    command += [word for option in options.items() for word in option]
    env = os.environ | {
        "PATH": os.pathsep.join([str(venv / "bin"), *os.get_exec_path()]),
        "QNN_SDK_ROOT": str(run / "sdk"),
        # Stock caches its converted checkpoint in HF_HOME. An empty one makes every run convert,
        # while the download stays in the usual cache and offline mode keeps it out of the timing.
        "HF_HOME": str(run / "huggingface"),
        "HF_HUB_CACHE": str(checkpoint.parents[2]),
        "HF_HUB_OFFLINE": "1",
    }
    print(f"Exporting with stock ExecuTorch; its log is {work / 'stock.log'}", file=sys.stderr)
    with (work / "stock.log").open("w") as log:
        usage = measure(command, env=env, cwd=run, output=log)

    versions = {
        package.name: package.version
        for package in distributions(path=[str(packages)])
        if package.name in REPORTED_PACKAGES
    }
    pte = run / "artifact" / "hybrid_llama_qnn.pte"
    return StockExport(usage, pte.stat().st_size, dict(sorted(versions.items())))


def _install(venv: Path) -> None:
    requirements = SUPPORT / "requirements.txt"
    # Written last, so that an interrupted or outdated installation is done again.
    installed = venv / "installed.txt"
    if installed.exists() and installed.read_text() == requirements.read_text():
        return
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [str(venv / "bin" / "python"), "-m", "pip"]
    subprocess.run([*pip, "install", "--quiet", "-r", str(requirements)], check=True)
    shutil.copyfile(requirements, installed)


def _params(checkpoint: Path) -> dict[str, object]:
    """The model's shape in stock's vocabulary; the wheel omits this file."""
    config = json.loads((checkpoint / "config.json").read_text())
    return {
        "dim": config["hidden_size"],
        "hidden_dim": config["intermediate_size"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "n_layers": config["num_hidden_layers"],
        "norm_eps": config["rms_norm_eps"],
        "rope_theta": float(config["rope_theta"]),
        "vocab_size": config["vocab_size"],
    }
