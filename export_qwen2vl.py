#!/usr/bin/env python3
"""`qnn-export export`, with Qwen2-VL-2B as the model unless another is named."""

import sys

from qnn_export.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]], default_model="Qwen/Qwen2-VL-2B-Instruct"))
