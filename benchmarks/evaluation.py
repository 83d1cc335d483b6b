"""The ready problems and the plain baseline, found through CONXP_DATA."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

BEHAVIORS = (("cifar10-clip", 8), ("cifar10-resnet18", 1))
"""Correctly classified ships over 150 concepts, and cars over 300."""


def load_reference() -> ModuleType:
    if "CONXP_DATA" not in os.environ:
        sys.exit("Set CONXP_DATA to the folder of evaluation data, which lies beside reference.py.")
    sys.dont_write_bytecode = True
    sys.path.append(str(Path(os.environ["CONXP_DATA"]).resolve().parent))
    return importlib.import_module("reference")
