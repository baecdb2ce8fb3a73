"""scikit-learn-intelex, on the platforms that have it, for the steps at which it is measured to be faster."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

HAS_ONEDAL = find_spec("sklearnex") is not None


def accelerated(module: str) -> ModuleType:
    """A module of scikit-learn, or intelex's with the same estimators."""
    warnings.filterwarnings("ignore", "'Threading' parallel backend")  # it says only that it uses all cores
    return import_module(f"{'sklearnex' if HAS_ONEDAL else 'sklearn'}.{module}")
