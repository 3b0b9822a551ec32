"""Qualcomm's compiler, through ExecuTorch's bindings. Runs in a `Worker`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import executorch.backends.qualcomm.python.PyQnnManagerAdaptor as qnn
import numpy as np

from qnn_export.errors import BackendError, ExportError
from qnn_export.htp import cycle_model, sdk
from qnn_export.htp.netlist import Netlist, Tensor

_PARAM_TYPES = {"uint32": "UINT_32", "int32": "INT_32", "float32": "FLOAT_32", "bool": "BOOL_8"}
_managers: dict[bytes, Any] = {}


def version() -> str:
    return qnn.GetQnnSdkBuildId(str(sdk.library_folder() / "libQnnHtp.so"))


def accepts(options: bytes, netlist: Netlist) -> bool:
    return _manager(options).IsNodeSupportedByBackend(_wrap(netlist))


def compile_context(options: bytes, graphs: dict[str, Netlist], path: Path | None) -> None:
    """Compile the graphs into one context binary, in which they can share weights."""
    with _context(options, list(graphs)) as manager:
        blob = manager.Compile(list(graphs), [_wrap(netlist) for netlist in graphs.values()])
        if not len(blob):
            raise BackendError("The HTP compiler refused the graph")
        if path:
            blob.tofile(path)


def estimate(options: bytes, netlist: Netlist) -> cycle_model.Cost:
    with cycle_model.recording() as cost:
        compile_context(options, {"estimate": netlist}, None)
    return cost


def _manager(options: bytes) -> Any:
    if options not in _managers:
        manager = qnn.QnnManager(options)
        if manager.InitBackend().value:
            # No graph is to blame, so this must not send operators to the CPU.
            raise ExportError(f"QNN {version()} does not start with this ExecuTorch and SoC")
        _managers[options] = manager
    return _managers[options]


@contextlib.contextmanager
def _context(options: bytes, graph_names: list[str]) -> Iterator[Any]:
    manager = _manager(options)
    if manager.InitContext(graph_names).value:
        raise BackendError("The HTP backend could not create a context")
    try:
        yield manager
    finally:
        manager.DestroyContext()


def _wrap(netlist: Netlist) -> list[Any]:
    tensors: dict[Tensor, Any] = {}
    wrapped = []
    for index, op in enumerate(netlist):
        for tensor in op.inputs + op.outputs:
            if tensor not in tensors:
                tensors[tensor] = _wrap_tensor(tensor, len(tensors))
        wrapper = qnn.PyQnnOpWrapper(f"{op.kind}_{index}", "qti.aisw", op.kind)
        wrapper.AddInputTensors([tensors[tensor] for tensor in op.inputs])
        wrapper.AddOutputTensors([tensors[tensor] for tensor in op.outputs])
        for name, value in op.params.items():
            dtype = _data_type(_PARAM_TYPES[value.dtype.name])
            if value.ndim:
                wrapper.AddTensorParam(name, dtype, value.ndim, value.shape, value, True)
            else:
                wrapper.AddScalarParam(name, dtype, {"data": value.item()})
        wrapped.append(wrapper.GetOpWrapper())
    return wrapped


def _data_type(name: str) -> Any:
    return getattr(qnn, f"QNN_DATATYPE_{name}")


def _wrap_tensor(tensor: Tensor, index: int) -> Any:
    if tensor.port:
        # ExecuTorch's runtime finds inputs and outputs by these prefixes.
        name = "{}_{}_".format(*tensor.port)
        kind = "APP_WRITE" if tensor.port[0] == "input" else "APP_READ"
    else:
        name, kind = f"t{index}", "NATIVE" if tensor.data is None else "STATIC"
    encoding, fields = _encoding(tensor)
    shape = tensor.shape or (1,)
    data = np.array([]) if tensor.data is None else np.ascontiguousarray(tensor.data)
    return qnn.TensorWrapper(
        name,
        getattr(qnn, f"QNN_TENSOR_TYPE_{kind}"),
        _data_type(tensor.dtype),
        getattr(qnn, f"QNN_QUANTIZATION_ENCODING_{encoding}"),
        fields,
        len(shape),
        shape,
        [],
        data,
        data is not tensor.data,  # the netlist outlives the compile, so weights need no copy
    )


def _encoding(tensor: Tensor) -> tuple[str, dict[str, Any]]:
    if tensor.scale is None:
        return "UNDEFINED", {}
    if not isinstance(tensor.scale, np.ndarray):
        return "SCALE_OFFSET", {"scale": tensor.scale, "offset": -tensor.zero_point}
    channels = np.zeros(len(tensor.scale), [("scale", np.float32), ("offset", np.int32)])
    channels["scale"] = tensor.scale
    if tensor.multipliers is not None:
        return "BLOCKWISE_EXPANSION", {
            "axis": tensor.axis,
            "block_scale_offset": channels,
            "num_blocks_per_axis": tensor.multipliers.shape[1],
            "block_scale_bitwidth": 4,
            "block_storage_type": qnn.QNN_BLOCKWISE_EXPANSION_BITWIDTH_SCALE_STORAGE_8,
            "block_scales": tensor.multipliers.ravel(),
        }
    fields = {"axis": tensor.axis, "scale_offset": channels}
    if tensor.bits:
        return "BW_AXIS_SCALE_OFFSET", fields | {"bitwidth": tensor.bits}
    return "AXIS_SCALE_OFFSET", fields
