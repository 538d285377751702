"""`load`: a feedback graph from a file."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sleepjax.errors import InputError, check_choice
from sleepjax.graphs.base import Matrix
from sleepjax.graphs.edge_list import EdgeList, check_names
from sleepjax.graphs.matrices import count_edges, with_missing_loops
from sleepjax.io.graphs.edge_sheets import read_edges
from sleepjax.io.graphs.formats import READERS, declared_format
from sleepjax.io.graphs.matrix_sheets import holds_matrix, read_matrix
from sleepjax.io.tables.arrays import BINARY_SUFFIXES, read_binary
from sleepjax.io.tables.delimited import about, read_delimited
from sleepjax.io.tables.options import TextOptions
from sleepjax.io.tables.refusals import read_or_refuse
from sleepjax.io.tables.sheet import Sheet, announce
from sleepjax.io.tables.streams import existing_file, format_suffix


def load(
    path: str | os.PathLike[str],
    *,
    kind: str | None = None,
    directed: bool | None = None,
    self_loops: bool | None = None,
    weights: str | None = None,
    nodes: Iterable[Any] | None = None,
    named: bool = False,
    quiet: bool = False,
    **text_options: Any,
) -> Matrix:
    """The graph in a file of edges (`src dst` or `src dst p` on each line) or of a K x K matrix.

    An edge from i to j means that playing i reveals j, with probability p. Columns called `source`, `target` and `p`
    (or `from`, `to`, `weight` and the like) may come in any order. The nodes of a list of edges are put in sorted order
    and keep their names. A matrix keeps its order and its diagonal. A Matrix Market file is a matrix if it has values,
    and a list of edges if it is a pattern.

    Args:
        path: delimited text, Matrix Market, GML, GraphML or Pajek, perhaps compressed; Parquet; or .npy.
        kind: "edges" or "matrix", for a small table that could be either. A 3 x 3 table of 0 and 1 is a matrix.
        directed: by default what the file declares: in its format, in a comment as SNAP and KONECT write, or in a
            column as Gephi writes. Failing that, edges with probabilities are directed, and pairs are undirected,
            as are edges whose weights are all 1. Pairs of which only some are listed both ways are refused.
        self_loops: True gives a certain loop to each node that has none, and False adds none. By default a list of
            edges gets one for each node whose loop it does not list.
        weights: "ignore" makes every edge certain, whatever counts, times or types stand beside it. Any other text
            names the column or attribute that holds the probabilities.
        nodes: every node of a list of edges, where some have no edge.
        named: read node numbers as text, for a file that mixes names and numbers.
        quiet: do not say on standard error how the file was read.
        text_options: `sep`, `decimal`, `header`, `skip`, `encoding` and `spellings`, for a file that is ambiguous.
    """
    check_choice("kind", kind, (None, "edges", "matrix"))
    for name, value in {"directed": directed, "self_loops": self_loops}.items():
        check_choice(name, value, (None, True, False))
    if not isinstance(weights, str | None):
        raise InputError(f"weights must be 'ignore' or the name of a column, not {weights!r:.60}.")
    own_options = ("kind", "directed", "self_loops", "weights", "nodes", "named", "quiet")
    options, file = TextOptions.from_keywords(text_options, own_options), existing_file(path)
    nodes = None if nodes is None else check_names(nodes)
    with about(file.name):
        found, how = read_or_refuse(
            lambda assumed: _read(
                file,
                options.assuming(assumed),
                kind,
                assumed.get("weights", weights),
                assumed.get("named", named),
                assumed.get("directed", directed),
            )
        )
        if isinstance(found, EdgeList):
            edges = found if nodes is None else found.among(nodes)
            graph = Matrix(edges.matrix(self_loops), edges.names)
            what = f"{_in_words(edges)}, {'no ' * (self_loops is False)}self-loops added"
        else:
            graph = _adjusted(found, nodes, directed, self_loops)
            what = f"a matrix with {'self-loops added' if self_loops else 'its diagonal as given'}"
    announce(f"{file.name}: {graph.num_arms:,} nodes, {what}; read as {how}.", quiet)
    return graph


def _read(
    file: Path, options: TextOptions, kind: str | None, weights: str | None, named: bool, directed: bool | None
) -> tuple[EdgeList | Matrix, str]:
    """What the file holds, and how it was read."""

    def read_sheet(as_text: tuple[int, ...] = ()) -> Sheet:
        if format_suffix(file) in BINARY_SUFFIXES:
            return read_binary(file)
        column = None if weights == "ignore" else weights
        return read_delimited(file, options, as_text=as_text, named=[column], inline_comments=True, pairs_are_data=True)

    if name := declared_format(file, options.encoding):
        found = READERS[name](file, options.encoding, weights)
        if isinstance(found, EdgeList) and directed is not None:
            if directed and len(found.sources) and not np.any(found.directed):
                raise InputError("it declares its edges undirected, so directed=True has no direction to go by.")
            found = found if directed else dataclasses.replace(found, directed=False)
        return found, name
    sheet = read_sheet()
    if len(sheet.columns) > 2 and sheet.columns[-1].levels and kind != "edges" and weights != "ignore":
        sheet.check_not_only_names()
    if kind == "matrix" or (kind is None and holds_matrix(sheet, weights)):
        return read_matrix(sheet, weights), sheet.how
    return read_edges(sheet, read_sheet, options, weights, named, directed), sheet.how


def _in_words(edges: EdgeList) -> str:
    way = "directed" if np.all(edges.directed) else "partly directed" if np.any(edges.directed) else "undirected"
    is_chancy = edges.chances is not None and bool((edges.chances < 1).any())
    return f"{len(edges.sources):,} {way} edges{' with probabilities' * is_chancy}"


def _adjusted(graph: Matrix, nodes: Any, directed: bool | None, self_loops: bool | None) -> Matrix:
    matrix = graph.probabilities
    if nodes is not None:
        raise InputError("nodes= is for edge lists, and this is a matrix.")
    if directed is False and count_edges(matrix != matrix.T):
        raise InputError("directed=False needs a symmetric matrix, and this one is not.")
    return Matrix(with_missing_loops(matrix.copy()), graph.names) if self_loops else graph
