"""Counts what a GPU program launches, from XLA's dump of its *thunks*: the steps that the host issues."""

import math
import re
from dataclasses import dataclass, field

KERNEL_SECONDS, WAIT_SECONDS = 3e-6, 10e-6  # assumed, not measured
_GROUPS = ("CommandBuffer", "Sequential", "AsyncStart", "AsyncDone", "DynamicSliceFusion", "DynamicSlice")


@dataclass
class Thunk:
    """A step, with the steps inside it: a loop's are in its `test` and its `body`."""

    kind: str
    name: str = ""
    test: list["Thunk"] = field(default_factory=list)
    body: list["Thunk"] = field(default_factory=list)

    def loops(self):
        """The outermost loops inside it."""
        return [loop for one in self.body for loop in ([one] if one.kind == "While" else one.loops())]

    def __len__(self):
        return 1 + sum(map(len, self.test + self.body))


@dataclass
class Work:
    """What a program is sure to do. Work in a branch, or in the body of a loop of unknown length, is left out.

    Attributes:
        kernels: launches, counting copies and the kernel that passes a test's result to a CUDA graph.
        waits: tests that the host makes, after waiting for the device.
        seconds: a model, in which a kernel takes the longer of its launch and the moving of its arrays.
    """

    kernels: float = 0
    waits: float = 0
    seconds: float = 0


def parse(thunks, metadata):
    names = {int(number): name for name, number in re.findall(r'annotation: "(.*)"\s+thunk_id: (\d+)', metadata)}
    whole = Thunk("Sequential")
    around = [(-1, whole, whole.body)]  # each open thunk's indent, itself, and the part of it that is being listed
    for found in re.finditer(r"^( *)(?:body:|(\d+): k(\w+))", thunks, re.MULTILINE):
        while around[-1][0] >= len(found[1]):
            around.pop()
        _, outer, part = around[-1]
        if found[3] is None:
            around.append((len(found[1]), outer, outer.body))
        else:
            part.append(thunk := Thunk(found[3], names.get(int(found[2]), "")))
            around.append((len(found[1]), thunk, thunk.test if thunk.kind == "While" else thunk.body))
    if not whole.body:
        raise ValueError("This version of XLA lists its thunks in another way.")
    return whole


def count(whole, hlo, bandwidth, turns, calls=1):
    """The `Work` of some calls, on a card that moves `bandwidth` bytes a second.

    Args:
        turns: by name, the mean number of turns of loops whose length the compiler does not know.
    """
    fixed = {name: int(n) for name, n in re.findall(r'%(\S+) = .* while\(.*"known_trip_count":{"n":"(\d+)"', hlo)}
    work, moved = Work(), bytes_moved(hlo)

    def launch(visits, size=0):
        work.kernels += visits
        work.seconds += visits * max(KERNEL_SECONDS, size / bandwidth)

    def visit(thunk, visits, in_graph):
        length = 1
        if thunk.kind in ("While", "Conditional"):
            length = (turns | fixed).get(thunk.name, 0)
            host_counts = thunk.name in fixed and not in_graph  # and so needs no test on the device
            tests = 0 if host_counts else visits * (length + 1)
            for inner in thunk.test:
                visit(inner, tests, in_graph)
            if in_graph:
                launch(tests)
            else:
                work.waits += tests
                work.seconds += tests * WAIT_SECONDS
        elif thunk.kind not in _GROUPS:
            launch(visits, moved.get(thunk.name, 0))
        for inner in thunk.body:
            visit(inner, visits * length, in_graph or thunk.kind == "CommandBuffer")

    visit(whole, calls, False)
    return work


def bytes_moved(hlo):
    """Roughly, what each operation reads and writes. An array of which only some rows are touched does not count."""
    bodies = dict(re.findall(r"^%(\S+) [^\n]*{\n(.*?)^}", hlo, re.MULTILINE | re.DOTALL))
    operations = re.findall(r"^ +(?:ROOT )?%(\S+) = (.*?) [\w-]+\(([^)]*)\)(?:.* calls=%([\w.-]+))?", hlo, re.MULTILINE)
    sizes = {name: _sizes(shapes) for name, shapes, _, _ in operations}
    moved = {}
    for name, _, operands, called in operations:
        read = [size for operand in re.findall(r"%([\w.-]+)", operands) for size in sizes.get(operand, [])]
        arrays = read + sizes[name]
        largest = max(sizes[name], default=0)
        body = bodies.get(called, "")
        if re.search(r" (scatter|dynamic-update-slice)\(", body):
            arrays = [size for size in arrays if size < largest]
        elif re.search(r" (gather|dynamic-slice)\(", body) and " reduce(" not in body:
            arrays = [min(size, largest) for size in arrays]
        moved[name] = sum(arrays)
    return moved


def _sizes(shapes):
    arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shapes)
    return [int(bits or 8) // 8 * math.prod(map(int, filter(None, shape.split(",")))) for bits, shape in arrays]
