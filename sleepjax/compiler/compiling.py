"""Compiling a program, with settings that change its speed but not the rules of its arithmetic."""

import contextlib
import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.stages import Compiled, Lowered

from sleepjax.compiler import cache
from sleepjax.compiler.primitives import MAKES_ONE_KERNEL
from sleepjax.compiler.tracing import current_code
from sleepjax.errors import InputError

Options = dict[str, str | int | bool]

_SMALL_LOOP = 64  # numbers in a tile, below which XLA may compile the whole loop as one kernel
_GPU_OPTIONS: Options = {
    # What XLA puts in a CUDA graph by default, and WHILE. Outside a graph, the host makes each test of a loop.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,  # Some versions count a whole loop as one step, too few to be worth a graph.
}
_STATUS = re.compile(r"[A-Z_]{7,}: ")  # how an error of XLA begins, since JAX raises some as ValueError
# Errors that no setting causes: a host callback's, and a lack of memory for anything but a CUDA graph.
_BEYOND_SETTINGS = re.compile(r"(?i:callback)|^RESOURCE_EXHAUSTED(?!.*(?i:graph|command buffer))")


def passes_enabled() -> bool:
    """False if SLEEPJAX_PLAIN=1. Whatever keeps a program that `Lanes.map` has made must key it by this."""
    setting = os.environ.get("SLEEPJAX_PLAIN", "")
    if setting not in ("", "0", "1"):
        raise InputError(f"SLEEPJAX_PLAIN must be 1, for plain jax.vmap, or 0, not {setting!r}.")
    return setting != "1"


def compiler_options(platform: str, numbers: int) -> Options:
    """XLA's settings for a tile whose largest array has this many `numbers`. The user's `XLA_FLAGS` override them."""
    ours = {"cpu": _cpu_options(numbers), "gpu": _GPU_OPTIONS}.get(platform, {})
    theirs = re.findall(r"--(?:no)?(xla_\w+)", os.environ.get("XLA_FLAGS", ""))
    return {name: value for name, value in ours.items() if name not in theirs}


def _cpu_options(numbers: int) -> Options:
    disabled = ["cpu-parallel-task-assigner"]  # Tiles already fill the cores.
    if numbers >= _SMALL_LOOP and not MAKES_ONE_KERNEL:
        # The first of these drops `materialize` before it has had its effect. Without the first, the second aborts on
        # a very small loop that it makes into one kernel, be it a narrow tile's or one inside a learner.
        disabled += ["cse_barrier_expander", "small-while-loop-hoisting"]
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_disable_hlo_passes": ",".join(disabled),
    }


class Executable:
    """A function's program. It is found on disk or lowered when this is made, and compiled when it is first needed.

    Lowering is Python's work, and compiling releases the GIL. So one thread can make these while others compile.

    Args:
        name: all that the program depends on, apart from the compiler, its settings and `passes_enabled`.
            None if it cannot be named.
        lower: gives the function, lowered.
        options: from `compiler_options`.
    """

    def __init__(
        self, name: str | None, lower: Callable[[], Lowered], devices: Sequence[jax.Device], options: Options
    ) -> None:
        self.lower = current_code()(lower)
        self._devices, self._options = devices, options
        self._path = None if name is None else cache.path_of(f"{name} {options} {passes_enabled()}", devices)
        self._saved = cache.read(self._path) if self._path else None
        self._lowered = None if self._saved else self.lower()
        self._compiled: Compiled | None = None
        self._fallback: Compiled | None = None  # compiled here with XLA's own settings, once another form has failed
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        """The program's outputs. If it fails, and our settings or the disk may be why, it is compiled without them."""
        compiled = self.compiled()
        try:
            return jax.block_until_ready(compiled(*arguments))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            from_xla = isinstance(error, jax.errors.JaxRuntimeError) or _STATUS.match(str(error))
            if compiled is self._fallback or not from_xla or _BEYOND_SETTINGS.search(str(error)):
                raise
            reason = str(error).partition("\n")[0]
        with self._lock:
            self._fallback = self._fallback or self.lower().compile()
        outputs = jax.block_until_ready(self._fallback(*arguments))
        self._compiled = self._fallback
        warnings.warn(f"Using XLA's own settings, which may be slower, after this error: {reason}", RuntimeWarning, 2)
        return outputs

    @property
    def is_ready(self) -> bool:
        return self._compiled is not None

    @property
    def needs_compiling(self) -> bool:
        return self._lowered is not None

    def compiled(self) -> Compiled:
        with self._lock:
            if self._saved:
                self._compiled = cache.load(self._saved, self._devices)
                self._saved = None
            if self._compiled is None:
                self._compiled = self._compile(self._lowered or self.lower())
                self._lowered = None
                if self._path:
                    cache.save(self._path, self._compiled)
            return self._compiled

    def _compile(self, lowered: Lowered) -> Compiled:
        if self._options:
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # They are for speed, and a new XLA may lack them.
                return lowered.compile(self._options)
        self._fallback = lowered.compile()
        return self._fallback
