"""An affine eraser's edits on the CPU. Searches mostly erase few concepts or keep few, so sums are short."""

import numpy as np

from conxp.engine.compiled.jit import compiled


@compiled(nogil=True, fastmath={"contract"})
def edited(
    start: np.ndarray,
    bare: np.ndarray,
    amounts: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    masks: np.ndarray,
    out: np.ndarray,
) -> None:
    """Subtract the erased concepts from `start`, or add the kept ones to `bare`, which has all erased."""
    n, width = targets.shape
    for index, row in enumerate(rows):
        kept, live = 0, 0  # a concept with no amount must not sway even the rounding
        for concept in range(n):
            kept += masks[index, concept] & (amounts[row, concept] != 0)
            live += amounts[row, concept] != 0
        adding = 3 * kept < live
        origin, target = bare[row] if adding else start[row], out[index]
        for column in range(width):
            target[column] = origin[column]
        for concept in range(n):
            if masks[index, concept] == adding and amounts[row, concept] != 0:
                amount = amounts[row, concept] if adding else -amounts[row, concept]
                for column in range(width):
                    target[column] += amount * targets[concept, column]
