from . import graphs as graphs
from .data.dataset import Dataset as Dataset
from .errors import InputError as InputError
from .protocol.axes import over as over
from .plots.plot import plot as plot
from .results.compare import compare as compare
from .results.exponent import fit_exponent as fit_exponent
from .results.selection import final as final
from .results.summary import summary as summary

__version__: str
