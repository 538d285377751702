from .base import Experts as Experts
from .given import FromPredictions as FromPredictions
from .given import FromScores as FromScores
from .hyperplanes import Hyperplanes as Hyperplanes
from .models import FromModels as FromModels
from .trained import Trained as Trained
from .trained import train as train
