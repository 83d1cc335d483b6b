"""Both kinds of explanation for a block of images, within a limit that they share."""

import numpy as np

from conxp.deciders.closed_form.axps import by_size, list_axps
from conxp.deciders.closed_form.cxps import list_cxps
from conxp.deciders.closed_form.harm import harm_of, rank
from conxp.engine.compiled.rows import halted, kernel, leaf, new_index, size_of, write_sorted
from conxp.engine.oracle import Linear
from conxp.engine.plan import share

COMPLETE, LIMIT, DEPTH, HALTED = range(4)
_share = leaf(share)


@kernel
def list_block(
    linear: Linear,
    rows: np.ndarray,
    limit: int,
    axp_quota: int,
    depth: int,
    out: np.ndarray,
    stop: np.ndarray,
) -> np.ndarray:
    """Write each image's AXps and then its CXps to `out`.

    Returns a row per image: the two counts, why it ended, and the size up to which no AXp is missing.
    """
    n = linear.amounts.shape[1]
    zero, depth = np.int64(0), min(depth, n)
    summary = np.zeros((len(rows), 4), np.int64)
    # One more than is listed shows whether any is left.
    axps, cxps = (
        np.empty((limit + 1, out.shape[1]), np.uint64),
        np.empty((limit + 1, out.shape[1]), np.uint64),
    )
    written = 0
    for image in range(len(rows)):
        if halted(stop):
            summary[image, 2] = HALTED
            continue
        harm = harm_of(linear, rows[image])
        ranking = rank(harm)
        if len(harm.margins) and harm.margins[0] == 0:
            for word in range(out.shape[1]):
                cxps[0, word] = 0
            axp_count, cxp_count, through, ending = 0, 1, n, COMPLETE
        else:
            room = limit - axp_quota + 1
            cxp_count = list_cxps(harm, ranking, zero, depth, cxps[:room], stop)
            axp_count, through = list_axps(
                harm, ranking, depth, axps[: max(axp_quota, limit - cxp_count) + 1], stop
            )
            if cxp_count == room and axp_count < axp_quota and not halted(stop):
                cxp_count = list_cxps(harm, ranking, zero, depth, cxps[: limit - axp_count + 1], stop)
            ending = COMPLETE
            if depth < n and axp_count + cxp_count <= limit:
                spare = np.empty((1, out.shape[1]), np.uint64)
                if list_cxps(harm, ranking, depth + 1, n, spare, stop):
                    ending = DEPTH
                else:
                    longer = by_size(
                        harm, ranking, depth + 1, n, np.int64(100_000), spare, zero, new_index(n), stop
                    )
                    ending = DEPTH if longer[0] or longer[1] < n else COMPLETE
        if axp_count + cxp_count > limit:
            ending = LIMIT
        if halted(stop):
            ending = HALTED
        listed, cxp_count = _share(limit, axp_quota, axp_count, cxp_count)
        if listed < axp_count:
            through = min(through, size_of(axps, listed) - 1)
        if not (
            write_sorted(axps, listed, out, written, stop)
            and write_sorted(cxps, cxp_count, out, written + listed, stop)
        ):
            listed, cxp_count, through, ending = 0, 0, 0, HALTED
        written += listed + cxp_count
        summary[image, 0], summary[image, 1] = listed, cxp_count
        summary[image, 2], summary[image, 3] = ending, max(through, 0)
    return summary
