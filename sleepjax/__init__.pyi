from . import graphs as graphs
from .data.dataset import Dataset as Dataset
from .errors import InputError as InputError
from .protocol.axes import over as over

__version__: str
