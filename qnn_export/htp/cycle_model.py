"""Read the compiler's cycle model, which ExecuTorch does not expose.

With profiling on, `QnnGraph_finalize` records the events listed in QnnHtpProfile.h. We stand
in for that entry of QNN's public function table to read them while the profile exists.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_uint32, c_uint64, c_void_p
from dataclasses import astuple, dataclass

from qnn_export.htp import sdk

# Positions in QnnInterface_t.
_TABLE_OFFSET = 40
_FINALIZE, _GET_EVENTS, _GET_SUB_EVENTS, _GET_EVENT_DATA = 19, 30, 31, 32
_Finalize = ctypes.CFUNCTYPE(c_uint64, c_void_p, c_void_p, c_void_p)
_ListEvents = ctypes.CFUNCTYPE(c_uint64, c_uint64, POINTER(POINTER(c_uint64)), POINTER(c_uint32))
_ReadEvent = ctypes.CFUNCTYPE(c_uint64, c_uint64, c_void_p)
_EVENTS = {2006: "cycles", 2019: "microseconds", 2011: "bytes_read", 2013: "bytes_spilled"}
_UNCOSTED_OPERATORS = 2017


@dataclass
class Cost:
    cycles: int = 0
    microseconds: int = 0
    bytes_read: int = 0
    bytes_spilled: int = 0
    uncosted_operators: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


class _Event(ctypes.Structure):
    _fields_ = (("type", c_uint32), ("unit", c_uint32), ("value", c_uint64), ("name", c_char_p))


@contextlib.contextmanager
def recording() -> Iterator[Cost]:
    """The cost of the graph that is compiled inside the block."""
    table = _function_table()
    original, cost = table[_FINALIZE], Cost()

    def finalize(graph: int, profile: int, signal: int) -> int:
        status = _Finalize(original)(graph, profile, signal)
        for event in _events(table, _GET_EVENTS, profile):
            if event.type in _EVENTS:
                setattr(cost, _EVENTS[event.type], event.value)
            elif event.type == _UNCOSTED_OPERATORS:
                cost.uncosted_operators = event.value
        return status

    stand_in = _Finalize(finalize)
    table[_FINALIZE] = ctypes.cast(stand_in, c_void_p).value
    try:
        yield cost
    finally:
        table[_FINALIZE] = original


def _function_table() -> ctypes.Array:
    providers, count = POINTER(c_void_p)(), c_uint32()
    sdk.load().QnnInterface_getProviders(byref(providers), byref(count))
    table = (c_void_p * (_GET_EVENT_DATA + 1)).from_address(providers[0] + _TABLE_OFFSET)
    return table


def _events(table: ctypes.Array, lister: int, parent: int) -> Iterator[_Event]:
    ids, count = POINTER(c_uint64)(), c_uint32()
    _ListEvents(table[lister])(parent, byref(ids), byref(count))
    for event_id in ids[: count.value]:
        event = _Event()
        _ReadEvent(table[_GET_EVENT_DATA])(event_id, byref(event))
        yield event
        yield from _events(table, _GET_SUB_EVENTS, event_id)
