"""Compiling a program, with settings none of which changes the arithmetic's rules."""

import contextlib
import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax

from sleepjax.compiler import cache
from sleepjax.compiler.primitives import MAKES_ONE_KERNEL
from sleepjax.compiler.tracing import current_code

_SMALL_LOOP = 64  # numbers in a tile, below which XLA may compile the whole loop as one kernel
_GPU_OPTIONS = {
    # What XLA puts in a CUDA graph by default, and WHILE. Outside a graph, the host makes each test of a loop.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,  # Some versions count a whole loop as one step, too few to be worth a graph.
}
_STATUS = re.compile(r"[A-Z_]{7,}: ")  # how an error of XLA begins, since JAX raises some as ValueError
_BEYOND_SETTINGS = re.compile(r"(?i:callback)|^RESOURCE_EXHAUSTED(?!.*(?i:graph|command buffer))")


def compiler_options(platform: str, numbers: int) -> dict[str, Any]:
    """The settings for a tile whose largest array has this many `numbers`, but for those in the user's `XLA_FLAGS`."""
    ours = _cpu_options(numbers) if platform == "cpu" else _GPU_OPTIONS if platform == "gpu" else {}
    theirs = re.findall(r"--(?:no)?(xla_\w+)", os.environ.get("XLA_FLAGS", ""))
    return {name: value for name, value in ours.items() if name not in theirs}


def _cpu_options(numbers: int) -> dict[str, Any]:
    # Tiles already fill the cores. Some versions drop `materialize` before it has had its effect, unless told not to,
    # but then abort on a very small loop that they make into one kernel, be it a narrow tile's or one inside a learner.
    keeping_once = ["cse_barrier_expander", "small-while-loop-hoisting"]
    passes = ["cpu-parallel-task-assigner"] + keeping_once * (numbers >= _SMALL_LOOP and not MAKES_ONE_KERNEL)
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_disable_hlo_passes": ",".join(passes),
    }


class Executable:
    """A function's program. It is found on disk or lowered when this is made, and compiled when it is first needed.

    Lowering is Python's work, and compiling frees the interpreter. So one thread can make these while others compile.

    Args:
        name: all that the program depends on, apart from the compiler and its settings. None if it cannot be named.
        lower: gives the function, lowered.
        options: from `compiler_options`.
    """

    def __init__(
        self, name: str | None, lower: Callable[[], Any], devices: Sequence[Any], options: dict[str, Any]
    ) -> None:
        self.lower, self._devices, self._options = current_code()(lower), devices, options
        self._path = None if name is None else cache.path_of(f"{name} {options}", devices)
        self._saved = self._path and cache.read(self._path)
        self._lowered = None if self._saved else self.lower()
        self._compiled: Any = None
        self._plain: Any = None  # compiled here with XLA's own settings, once another form has failed
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        """The program's outputs. If it fails, and our settings or the disk may be why, it is compiled without them."""
        compiled = self.compiled()
        try:
            return jax.block_until_ready(compiled(*arguments))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            from_xla = isinstance(error, jax.errors.JaxRuntimeError) or _STATUS.match(str(error))
            if compiled is self._plain or not from_xla or _BEYOND_SETTINGS.search(str(error)):
                raise
            reason = str(error).partition("\n")[0]
        with self._lock:
            self._plain = self._plain or self.lower().compile()
        outputs = jax.block_until_ready(self._plain(*arguments))
        self._compiled = self._plain
        warnings.warn(f"Using XLA's own settings, which may be slower, after this error: {reason}", RuntimeWarning, 2)
        return outputs

    @property
    def is_ready(self) -> bool:
        return self._compiled is not None

    @property
    def needs_compiling(self) -> bool:
        return self._lowered is not None

    def compiled(self) -> Any:
        with self._lock:
            if self._saved:
                self._compiled, self._saved = cache.load(self._saved, self._devices), None
            if self._compiled is None:
                self._compiled, self._lowered = self._compile(self._lowered or self.lower()), None
                if self._path:
                    cache.save(self._path, self._compiled)
            return self._compiled

    def _compile(self, lowered: Any) -> Any:
        if self._options:
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # They are for speed, and a new XLA may lack them.
                return lowered.compile(self._options)
        self._plain = lowered.compile()
        return self._plain
