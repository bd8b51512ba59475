from . import layers as layers
from . import models as models
from . import physicsnemo as physicsnemo
from .assimilation.job import assimilate as assimilate
from .cyclones.errors import track_errors as track_errors
from .cyclones.tracking import track as track
from .data.assembly.era5 import open_era5 as open_era5
from .errors import WeatherZooError as WeatherZooError
from .forecaster.base import Forecaster as Forecaster
from .forecasting.rollouts import iterate as iterate
from .forecasting.rollouts import rollout as rollout
from .interop.earth2studio import to_earth2studio as to_earth2studio
from .interop.exporting import export as export
from .loading.opening import load as load
from .models.registry import register_model as register_model
from .plotting.maps import plot_map as plot_map
from .points import point as point
from .scoring.climatologies import climatology as climatology
from .scoring.hindcasts import evaluate as evaluate
from .scoring.metrics import score as score
from .scoring.metrics import spectra as spectra
from .training.job import train as train
from .training.losses import register_loss as register_loss
from .training.statistics_job import statistics as statistics

__version__: str
