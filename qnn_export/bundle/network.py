"""The quantized graphs in a bundle's host folder, and the wires that join them into methods."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from torch.fx import Graph, Node

from qnn_export.bundle.folder import HOST, Bundle
from qnn_export.bundle.manifest import KvCache, Method, Port
from qnn_export.bundle.parts import load_header, load_part, part_file
from qnn_export.graph import nodes
from qnn_export.graph.storage import from_json
from qnn_export.quantizer.grid import Encoding, Float, Grid, encoding_from_json, encoding_to_json
from qnn_export.quantizer.simulation import Quantized

_CACHE_AXES = {"keys": 3, "values": 2}
_FRESH = "new_"


def graph_file(method: str, structure: str) -> str:
    return f"{method}.{structure}.json"


def port_dtype(port: Port) -> torch.dtype:
    return getattr(torch, port.dtype)


def port_encoding(port: Port) -> Encoding | None:
    return None if port.encoding is None else encoding_from_json(port.encoding)


class Network:
    def __init__(self, folder: Path, parts: Iterable[str], checksums: Mapping[str, str]) -> None:
        """`checksums` is keyed by file name."""
        self.folder, self.checksums = folder, checksums
        headers = {name: load_header(folder / part_file(name)) for name in parts}
        self.encodings = {name: header[0] for name, header in headers.items()}
        self.parts = {name: header[1] for name, header in headers.items()}
        self._graphs: dict[str, Graph] = {}

    def graph(self, method: str, part: str) -> Graph:
        name = graph_file(method, self.parts[part].structure)
        if name not in self._graphs:
            # Nodes are keys elsewhere, so compiling threads that race here must get one graph.
            self._graphs.setdefault(name, from_json(json.loads((self.folder / name).read_bytes())))
        return self._graphs[name]

    def quantized(self, part: str) -> Quantized:
        return load_part(self.folder / part_file(part))

    def fingerprint(self, method: str, parts: Sequence[str]) -> list[str]:
        graphs = [graph_file(method, self.parts[part].structure) for part in parts]
        return [self.checksums[name] for name in (*map(part_file, parts), *graphs)]

    def inputs(self, method: str, part: str) -> list[tuple[str, Node]]:
        ends = nodes.inputs(self.graph(method, part))
        return list(zip(self.parts[part].inputs, ends, strict=True))

    def outputs(self, method: str, part: str) -> list[tuple[str, Node]]:
        ends = nodes.outputs(self.graph(method, part))
        return list(zip(self.parts[part].outputs, ends, strict=True))

    def describe(self, name: str, tokens: int, shards: list[list[str]]) -> Method:
        """The method that runs these parts. Its ports are float32, but for masks and the cache."""
        taken, made = self._wires(name, [part for shard in shards for part in shard])

        def outer(wire: str, inner: Port) -> Port:
            cached = wire.removeprefix(_FRESH)
            if cached.partition(".")[0] in _CACHE_AXES:
                return _port(wire, inner.shape, port_encoding(taken[cached]))
            return _port(wire, inner.shape, Float.FULL) if inner.encoding else inner

        inputs = [outer(wire, port) for wire, port in taken.items() if wire not in made]
        outputs = [outer(wire, port) for wire, port in made.items() if wire not in taken]
        return Method(tokens=tokens, inputs=inputs, outputs=outputs, shards=shards)

    def shard_ports(self, name: str, method: Method, index: int) -> tuple[list[Port], list[Port]]:
        """What one shard takes and returns. Between shards, tensors stay quantized."""
        outer = {port.name: port for port in method.inputs + method.outputs}
        taken, made = self._wires(name, method.shards[index])
        _, everything = self._wires(name, [part for shard in method.shards for part in shard])
        later = {
            wire
            for shard in method.shards[index + 1 :]
            for p in shard
            for wire in self.parts[p].inputs
        }
        known = everything | outer
        inputs = [known[wire] for wire in taken if wire not in made]
        return inputs, [known[wire] for wire in made if wire in later or wire in outer]

    def _wires(self, method: str, parts: Sequence[str]) -> tuple[dict[str, Port], dict[str, Port]]:
        taken: dict[str, Port] = {}
        made: dict[str, Port] = {}
        for part in parts:
            held = self.encodings[part].results
            for table, ends in ((taken, self.inputs), (made, self.outputs)):
                for wire, node in ends(method, part):
                    table[wire] = _port(wire, nodes.shape(node), held.get(node.name))
        return taken, made


def network_of(bundle: Bundle) -> Network:
    prefix = f"{HOST}/"
    sums = {
        name.removeprefix(prefix): value
        for name, value in bundle.checksums.items()
        if name.startswith(prefix)
    }
    return Network(bundle.folder / HOST, (part.name for part in bundle.manifest.parts), sums)


def _port(name: str, shape: Sequence[int], encoding: Encoding | None) -> Port:
    if encoding is None:
        return Port(name=name, shape=list(shape), dtype="bool")
    dtype = str(encoding.dtype).removeprefix("torch.")
    return Port(name=name, shape=list(shape), dtype=dtype, encoding=encoding_to_json(encoding))


def kv_caches(decode: Method) -> list[KvCache]:
    caches = []
    for port in decode.inputs:
        if axis := _CACHE_AXES.get(port.name.partition(".")[0]):
            encoding = port_encoding(port)
            fill = encoding.zero_point if isinstance(encoding, Grid) else 0
            caches.append(KvCache(input=port.name, output=_FRESH + port.name, axis=axis, fill=fill))
    return caches
