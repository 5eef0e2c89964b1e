"""Records functions as CUDA graphs. This is the only part of graph replay that cannot run on a CPU."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

import torch

type Procedure = Callable[[], None]
"""A function that reads and writes only tensors at fixed addresses."""


class Recorder(Protocol):
    def record_procedures(self, procedures: Sequence[Procedure], warm_up: bool) -> list[Procedure]:
        """Return a replay function for each of `procedures`, which must be replayed in order.

        If `warm_up`, first run them once, for initialization that cannot be recorded.
        """


class CUDAGraphRecorder:
    """All of a recorder's graphs share one memory pool, so a replay invalidates the activations of other graphs."""

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._graphs: list[torch.cuda.CUDAGraph] = []  # torch frees a pool as soon as it has no graph.

    def record_procedures(self, procedures: Sequence[Procedure], warm_up: bool) -> list[Procedure]:
        with _pause_garbage_collection(), self._use_side_stream(), torch.random.fork_rng([torch.cuda.current_device()]):
            for procedure in procedures if warm_up else ():
                procedure()
            free_bytes, total_bytes = torch.cuda.mem_get_info()
            if free_bytes < 0.75 * total_bytes:  # A capture cannot reuse or release the memory cached by eager passes.
                torch.cuda.empty_cache()
            return [self._record_procedure(procedure) for procedure in procedures]

    @contextmanager
    def _use_side_stream(self) -> Iterator[None]:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _record_procedure(self, procedure: Procedure) -> Procedure:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool)  # `torch.cuda.graph` would empty the allocator's cache for every graph.
        try:
            procedure()
        finally:
            self._end_capture(graph)
        self._graphs.append(graph)
        return graph.replay

    def _end_capture(self, graph: torch.cuda.CUDAGraph) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # An invalid capture leaves the allocator and the random number generator in capture mode, in which
            # eager dropout fails. Only a successful capture resets the generator.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                torch.zeros(1, device="cuda")
            raise


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Destroying an unreachable graph during a capture would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
