from . import graphs as graphs
from .data.dataset import Dataset as Dataset
from .data.loading import load_dataset as load_dataset
from .errors import InputError as InputError
from .files.losses import load_losses as load_losses
from .protocol.axes import over as over
from .plots.plot import plot as plot
from .results.compare import compare as compare
from .results.exponent import fit_exponent as fit_exponent
from .results.selection import final as final
from .results.summary import summary as summary

__version__: str
