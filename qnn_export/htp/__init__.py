"""Everything that touches Qualcomm's libraries and ExecuTorch's QNN backend."""
