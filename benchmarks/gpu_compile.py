"""Compile learners for an NVIDIA GPU, on a machine with none, and model the time to the result.

Run it with `make gpu-compile`, or `make gpu-compile ARGS="UCB Exp3 --card T4 --horizon 10000"`. Nothing is run, so only
tracing and compiling are timed. It exits with 1 if a learner waits for the host in most rounds, for over 1% of
their time.
"""

import argparse
import math
import os
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from benchmarks import gpu_cases, launches
from benchmarks.gpu_cards import CARDS
from benchmarks.timing import Table
from sleepjax.compiler.compiling import compiler_options
from sleepjax.engine.arguments import checkpoint_times
from sleepjax.engine.sweeps.tiles import default_program
from sleepjax.protocol import windows

CHECKPOINTS = 200
MODEL = (
    f"Times are A MODEL, in seconds: the CPU seconds measured here for tracing and compiling, plus "
    f"{launches.KERNEL_SECONDS * 1e6:.0f} microseconds for each kernel, or the time to move its arrays at the card's "
    f"bandwidth if that is longer, plus {launches.WAIT_SECONDS * 1e6:.0f} for each wait. "
    "Kernels and waits are a round's."
)


def cpu_seconds():
    """Of all threads, and of the assembler's processes."""
    return sum(os.times()[:4])


def compile_and_list(lowered, options):
    """The optimised program's text, and its thunks."""
    with tempfile.TemporaryDirectory() as folder:
        compiled = lowered.compile(options | {"xla_dump_to": folder})
        # XLA lists them a second time only if it puts some in a CUDA graph.
        in_graphs = list(Path(folder).glob("*.thunk_sequence_after_thunk_passes.txt"))
        (thunks,) = in_graphs or Path(folder).glob("*.thunk_sequence.txt")
        (metadata,) = Path(folder).glob("*.thunk_metadata.txt")
        return compiled.as_text(), launches.parse(thunks.read_text(), metadata.read_text())


def turns_of(whole, unroll, times):
    """The turns of the loop over checkpoints, and of those inside it: of unrolled rounds, then of single ones."""
    stops = max(whole.loops(), key=len)
    stretches = np.diff(times, prepend=0)
    lengths = [stretches // unroll, stretches % unroll] if unroll > 1 else [stretches]
    inner = zip(stops.loops()[: len(lengths)], lengths, strict=True)
    return {stops.name: len(times)} | {loop.name: length.mean() for loop, length in inner}


def ours(name, arms, runs, horizon, card, device):
    """The seconds to trace and compile, and the work of all tiles."""
    learner, _, env = gpu_cases.case(name, arms)
    sizes = {"horizon": horizon, "seeds": runs, "checkpoints": CHECKPOINTS}
    start = cpu_seconds()
    program = default_program([learner], env, device, memory=card.memory_gib * 3 * 2**28, **sizes)
    hlo, whole = compile_and_list(program.executable.lower(), compiler_options("gpu", 0))
    seconds = cpu_seconds() - start
    turns = turns_of(whole, program.unroll, checkpoint_times(CHECKPOINTS, [horizon]))
    return seconds, launches.count(whole, hlo, card.bandwidth, turns, math.ceil(runs / program.lanes.width))


def plain(name, arms, runs, horizon, card, device):
    """It is compiled for a short horizon and scaled up, since a long list of rounds would slow its compiling."""
    rounds = min(horizon, 10**4)
    function = gpu_cases.plain(name, arms, rounds, runs)
    start = cpu_seconds()
    lowered = jax.jit(function, out_shardings=jax.sharding.make_single_device_sharding(device)).lower()
    hlo, whole = compile_and_list(lowered, {})
    return cpu_seconds() - start, launches.count(whole, hlo, card.bandwidth, {}, horizon / rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("learners", nargs="*", help="names such as UCB or AUERN; by default, all")
    parser.add_argument("--card", choices=CARDS, default="H100")
    parser.add_argument("--arms", type=int, default=10)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--horizon", type=int, nargs="+", default=[10**4, 10**7])
    args = parser.parse_args()
    known = gpu_cases.learner_classes()
    if unknown := set(args.learners) - set(known):
        parser.error(f"no learner is called {', '.join(sorted(unknown))}. There are {', '.join(known)}.")
    jax.config.update("jax_platforms", "cpu")
    gpu_cases.start_cold()
    windows.loops_are_cheap = lambda: False  # Learners would otherwise be traced for the CPU that runs this.
    card = CARDS[args.card]
    device = card.device()
    waiting = set()
    for side in ours, plain:  # so that no row pays for loading the compiler
        side("UCB", 2, 2, 2, card, device)
    print(MODEL)
    columns = "compile (measured)", "kernels", "waits", "time (model)"
    for horizon in args.horizon:
        title = f"{args.card}: {args.arms} arms, {args.runs:,} runs, {horizon:,} rounds, jax {jax.__version__}"
        table = Table(title, "learner", "problem", *columns, *(f"plain JAX: {one}" for one in columns), "ratio (model)")
        for name in args.learners or known:
            cells, times = [], {}
            for side in ours, plain:
                gpu_cases.start_cold()
                seconds, work = side(name, args.arms, args.runs, horizon, card, device)
                times[side] = seconds + work.seconds
                cells += [seconds, work.kernels / horizon, round(work.waits / horizon, 1), times[side]]
                waits_often = work.waits > horizon / 2
                if side is ours and waits_often and work.waits * launches.WAIT_SECONDS > 0.01 * work.seconds:
                    waiting.add(name)
            table.add(name, gpu_cases.case(name, args.arms)[1], *cells, times[ours] / times[plain])
    sys.exit(f"These wait for the host: {', '.join(sorted(waiting))}" if waiting else 0)


if __name__ == "__main__":
    main()
