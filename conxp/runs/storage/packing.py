"""Concepts and causes as JSON beside arrays. Only the types named here are ever built from a file."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from conxp.concepts.words import Concepts
from conxp.oracles.presence import Trait
from conxp.pixels.experiments import Experiment
from conxp.pixels.maps import Finder
from conxp.runs.cause import Advice, Cause, Shift

TYPES = {kind.__name__: kind for kind in (Advice, Cause, Concepts, Experiment, Finder, Shift, Trait)}
Arrays = dict[str, np.ndarray]


def pack(thing: Any, name: str, arrays: Arrays) -> Any:
    """Its arrays and bytes go into `arrays`, under names that start with `name`."""
    if is_dataclass(thing):
        saved = [field.name for field in fields(thing) if field.metadata.get("saved", True)]
        return {"type": type(thing).__name__} | {
            key: pack(getattr(thing, key), f"{name}.{key}", arrays) for key in saved
        }
    if isinstance(thing, tuple):
        return [pack(part, f"{name}.{place}", arrays) for place, part in enumerate(thing)]
    if isinstance(thing, np.ndarray | bytes):
        arrays[name] = (
            np.frombuffer(thing, np.uint8) if isinstance(thing, bytes) else np.ascontiguousarray(thing)
        )
        return {"bytes" if isinstance(thing, bytes) else "array": name}
    return thing.item() if isinstance(thing, np.generic) else thing


def unpack(packed: Any, arrays: Arrays) -> Any:
    if isinstance(packed, list):
        return tuple(unpack(part, arrays) for part in packed)
    if not isinstance(packed, dict):
        return packed
    if "type" in packed:
        return TYPES[packed["type"]](
            **{key: unpack(part, arrays) for key, part in packed.items() if key != "type"}
        )
    return arrays[packed["array"]] if "array" in packed else arrays[packed["bytes"]].tobytes()
