"""Feedback graphs on the host: families, files, parameters and drawings.

Whatever a user gives (None, an array, a SciPy matrix, a DataFrame, a NetworkX graph) goes through `as_family`, and a
file through `load`. After that a graph has two forms:

- a `Family` (base.py), the rule that gives the graph of each draw. One given graph is the family `Matrix`: its
  probabilities and its arms' names. `named_matrix` gives one draw of any family as a `Matrix`.
- an `Adjacency` (matrices.py), the bare probabilities of one draw. It is a NumPy matrix, or a SciPy CSR array if it is
  large and has few edges, however it was given.

`for_runs` hands an `Adjacency` to JAX, as an array or a `SparseGraph`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
