"""Compile a network's shards in worker processes, and assemble them into a .pte."""

import contextlib
import functools
import os
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from safetensors.torch import load_file

from qnn_export.bundle.embedding import Embed
from qnn_export.bundle.manifest import Method, Port
from qnn_export.bundle.network import Network, port_dtype, port_encoding
from qnn_export.bundle.parts import TABLES
from qnn_export.cache import Cache, digest
from qnn_export.errors import BackendError, ExportError
from qnn_export.graph import nodes
from qnn_export.htp.builders import BUILDERS
from qnn_export.htp.cycle_model import Cost
from qnn_export.htp.lowering import Lowering, output_order
from qnn_export.htp.netlist import Netlist, Tensor
from qnn_export.htp.partitioner import refusals
from qnn_export.htp.pte import Delegate, DelegateCall, Spec, examples, write_pte
from qnn_export.htp.socs import Soc, backend_options
from qnn_export.htp.worker import Worker
from qnn_export.progress import progress_bar

Result = TypeVar("Result")
COMPILER = "qnn_export.htp.native_compiler"
_WORKER_BYTES = 3 * 2**30
_MOST_JOBS_BY_DEFAULT = 2  # more would take an export past 8 GiB


def default_jobs() -> int:
    affordable = psutil.virtual_memory().available // _WORKER_BYTES
    return max(min(len(os.sched_getaffinity(0)), affordable, _MOST_JOBS_BY_DEFAULT), 1)


class Compiler:
    def __init__(
        self, network: Network, methods: Mapping[str, Method], soc: Soc, cache: Cache, jobs: int = 0
    ) -> None:
        self.network, self.methods, self.soc, self.cache = network, methods, soc, cache
        self.jobs = jobs or default_jobs()
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    @functools.cached_property
    def version(self) -> str:
        with self._worker() as worker:
            return worker.call("version")

    def write_program(self, names: Sequence[str], path: Path, share_weights: bool) -> None:
        """Methods that run the same parts share contexts, which load on a phone but not on x86."""
        groups: dict[Any, list[str]] = {}
        for name in names:
            groups.setdefault(
                repr(self.methods[name].shards) if share_weights else name, []
            ).append(name)
        shards = [
            (group, n)
            for group in groups.values()
            for n in range(len(self.methods[group[0]].shards))
        ]
        compiled = self._in_parallel("Compiling", self.delegates, shards)
        programs: dict[str, tuple[torch.nn.Module, tuple[Any, ...]]] = {}
        for name in names:
            method = self.methods[name]
            delegates = [each[name] for each in compiled if name in each]
            ports = [self.network.shard_ports(name, method, n) for n in range(len(delegates))]
            if name == "embed":
                module: torch.nn.Module = Embed(load_file(self.network.folder / TABLES))
            else:
                module = _Chain(method, delegates, ports)
            programs[name] = module, examples(_specs(method.inputs))
        write_pte(programs, path)

    def twin(self, names: Sequence[str]) -> Path:
        """A .pte of these methods without shared weights, as the emulator needs."""
        key = digest(list(names), self.methods, self.network.checksums, self.soc, self.version)
        return self.cache.file("twin", key, lambda path: self.write_program(names, path, False))

    def delegates(self, names: Sequence[str], index: int) -> dict[str, Delegate]:
        """Shard `index` of each method, compiled into one context."""
        options = backend_options(self.soc, share_weights=len(names) > 1)
        netlists = self._lower(names, index)

        def write(path: Path) -> None:
            with self._worker() as worker, self._explaining(names[0], index, worker):
                worker.call("compile_context", options, netlists, path)

        context = self.cache.file("context", self._key(names, index, options), write)
        delegates = {}
        for name, netlist in netlists.items():
            inputs, outputs = self.network.shard_ports(name, self.methods[name], index)
            order = output_order(netlist)
            delegates[name] = Delegate(context, options, _specs(inputs), _specs(outputs), order)
        return delegates

    def costs(self, names: Sequence[str]) -> dict[str, Cost]:
        """Each method's cost in the cycle model, summed over its shards."""
        shards = [([name], n) for name in names for n in range(len(self.methods[name].shards))]
        totals = dict.fromkeys(names, Cost())
        for (group, _), cost in zip(
            shards, self._in_parallel("Modelling", self._cost, shards), strict=True
        ):
            totals[group[0]] += cost
        return totals

    def _cost(self, names: Sequence[str], index: int) -> Cost:
        options = backend_options(self.soc, profile=True)

        def write(path: Path) -> None:
            with self._worker() as worker, self._explaining(names[0], index, worker):
                cost = worker.call("estimate", options, self._lower(names, index)[names[0]])
            path.write_text(" ".join(map(str, vars(cost).values())))

        path = self.cache.file("cost", self._key(names, index, options), write)
        return Cost(*map(int, path.read_text().split()))

    def _key(self, names: Sequence[str], index: int, options: bytes) -> str:
        graphs = [
            (
                name,
                self.network.fingerprint(name, self.methods[name].shards[index]),
                self.network.shard_ports(name, self.methods[name], index),
            )
            for name in names
        ]
        return digest(graphs, options, self.version)

    def _lower(self, names: Sequence[str], index: int) -> dict[str, Netlist]:
        parts = {
            part: self.network.quantized(part) for part in self.methods[names[0]].shards[index]
        }
        netlists = {}
        for name in names:
            lower, wires = Lowering(), dict[str, Tensor]()
            inputs, outputs = self.network.shard_ports(name, self.methods[name], index)
            for port in inputs:
                wires[port.name] = lower.add_input(
                    port.shape, port_dtype(port), port_encoding(port)
                )
            for part, lower.quantized in parts.items():
                held = lower.quantized.encodings.results
                for wire, node in self.network.inputs(name, part):
                    encoding = held.get(node.name)
                    lower.tensors[node] = (
                        lower.convert(wires[wire], encoding) if encoding else wires[wire]
                    )
                for node in nodes.calls(self.network.graph(name, part)):
                    lower.add_node(node, BUILDERS[node.target])
                wires |= {
                    wire: lower.tensors[node] for wire, node in self.network.outputs(name, part)
                }
            for port in outputs:
                lower.add_output(lower.convert(wires[port.name], port_encoding(port)))  # type: ignore[arg-type]
            netlists[name] = lower.netlist
        return netlists

    @contextlib.contextmanager
    def _explaining(self, name: str, index: int, worker: Worker) -> Iterator[None]:
        """When the compiler refuses a shard, ask the partitioner which node is the cause."""
        try:
            yield
        except BackendError as error:
            parts = self.methods[name].shards[index]
            for part in parts:
                graph, quantized = self.network.graph(name, part), self.network.quantized(part)
                for node, reason in refusals(graph, quantized, self.soc, worker).items():
                    raise ExportError(
                        f"{part}: {node.name} cannot run on the HTP: {reason}"
                    ) from error
            raise ExportError(
                f"Compiling {parts[0]} to {parts[-1]} of {name} failed: {error}"
            ) from error

    def _in_parallel(
        self,
        label: str,
        work: Callable[[Sequence[str], int], Result],
        shards: list[tuple[list[str], int]],
    ) -> list[Result]:
        def size(names: list[str], index: int) -> int:
            parts = self.methods[names[0]].shards[index]
            return len(names) * sum(self.network.parts[part].weight_bytes for part in parts)

        sizes = [size(*shard) for shard in shards]
        self.version  # noqa: B018 (asked once, before the threads start)
        pool, results = ThreadPoolExecutor(self.jobs), []
        try:
            with progress_bar(label, sum(sizes)) as bar:
                for step, result in zip(sizes, pool.map(lambda s: work(*s), shards), strict=True):
                    results.append(result)
                    bar.update(step)
        finally:
            pool.shutdown(cancel_futures=True)
            while not self._idle.empty():  # they hold on to their peak memory
                self._idle.get().close()
        return results

    @contextlib.contextmanager
    def _worker(self) -> Iterator[Worker]:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = Worker(COMPILER)
        try:
            yield worker
        finally:
            self._idle.put(worker)


def _specs(ports: Sequence[Port]) -> list[Spec]:
    return [(tuple(port.shape), port_dtype(port)) for port in ports]


class _Chain(torch.nn.Module):
    """A method: its shards, called in turn."""

    def __init__(
        self, method: Method, delegates: list[Delegate], ports: list[tuple[list[Port], list[Port]]]
    ) -> None:
        super().__init__()
        self.method, self.ports = method, ports
        self.calls = torch.nn.ModuleList(map(DelegateCall, delegates))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        wires = {port.name: value for port, value in zip(self.method.inputs, inputs, strict=True)}
        for call, (taken, made) in zip(self.calls, self.ports, strict=True):
            results = call(*(wires[port.name] for port in taken))
            wires |= {port.name: value for port, value in zip(made, results, strict=True)}
        return tuple(wires[port.name] for port in self.method.outputs)
