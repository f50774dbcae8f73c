from .base import BenchmarkModule as BenchmarkModule
from .base import Needs as Needs
from .optimisation import Optimisation as Optimisation
from .tasks.segmentation import SegmentationModule as SegmentationModule
from .weights import load_weights as load_weights
