from .backbone import Backbone as Backbone
from .backbone import find_backbones as find_backbones
from .extractors import deepest_stride as deepest_stride
from .extractors import offered_strides as offered_strides
from .spec import BackboneError as BackboneError
from .spec import BackboneSpec as BackboneSpec
from .spec import skip_pretrained_weights as skip_pretrained_weights
