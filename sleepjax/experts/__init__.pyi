from .base import Experts as Experts
from .hyperplanes import Hyperplanes as Hyperplanes
