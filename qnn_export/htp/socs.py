"""The chips that ExecuTorch knows, and the options with which it compiles for them."""

import functools
from dataclasses import dataclass

from executorch.backends.qualcomm.serialization import qc_schema as schema

from qnn_export.errors import ExportError


@dataclass(frozen=True)
class Soc:
    name: str
    architecture: int  # 75 for Hexagon V75

    @property
    def shares_weights(self) -> bool:
        return self.architecture >= 73

    @property
    def multiplies_16_bits(self) -> bool:
        """By 16 bits, as attention over a 16-bit cache and LayerNorm do."""
        return self.architecture >= 73

    @property
    def has_fp16_and_lpbq(self) -> bool:
        return self.architecture >= 69


SOCS = {
    chip.name: Soc(chip.name, int(info.htp_info.htp_arch))
    for chip, info in schema._soc_info_table.items()
}


def find_soc(name: str) -> Soc:
    if name.upper() not in SOCS:
        raise ExportError(f"Unknown SoC {name!r}. Choose one of {', '.join(sorted(SOCS))}.")
    return SOCS[name.upper()]


@functools.cache
def backend_options(soc: Soc, share_weights: bool = False, profile: bool = False) -> bytes:
    """The serialized options that both the compiler and the delegate in a .pte take."""
    # This imports torch, which refusing an unknown SoC does not need.
    from executorch.backends.qualcomm.serialization.qc_schema_serialize import option_to_flatbuffer

    htp = schema.QnnExecuTorchHtpBackendOptions(
        performance_mode=schema.QnnExecuTorchHtpPerformanceMode.kHtpBurst,
        use_weight_sharing=share_weights,
    )
    levels = schema.QnnExecuTorchProfileLevel
    options = schema.QnnExecuTorchOptions(
        schema._soc_info_table[schema.QcomChipset[soc.name]],
        schema.QnnExecuTorchBackendOptions(schema.QnnExecuTorchBackendType.kHtpBackend, htp),
        log_level=schema.QnnExecuTorchLogLevel.kLogLevelError,
        profile_level=levels.kProfileDetailed if profile else levels.kProfileOff,
    )
    return option_to_flatbuffer(options)
