"""XpEnum: the paper's Algorithm 4, after Ignatiev et al. (2020), with a choice of seeds."""

from collections.abc import Sequence

from conxp.engine.checks import Checks
from conxp.engine.ledger import Ledger
from conxp.engine.lockstep import Task
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import OTHER, Kind, Stop
from conxp.engine.seeds.maxsat import MinimumSeeds
from conxp.engine.seeds.minimal import MinimalSeeds

# No oracle can say that one kind has run out before the other has too. So once the limit is reached, the
# search for the kind that lags ends after this many misses in a row.
PATIENCE = {"maximal": 64, "minimal": 1000, "minimum": 1000, "paper": 0}
NO_LIMIT = 1 << 60


class Map:
    """Seeds that follow the ledger. Clauses cannot be removed, so a retracted AXp means a new solver."""

    def __init__(
        self, found: Ledger, plan: Plan, clock: Clock, fixed: Sequence[tuple[Kind, int]] = ()
    ) -> None:
        """`fixed` are further sets that seeds must respect, as though they were explanations."""
        self.found, self.plan, self.clock, self.fixed = found, plan, clock, fixed
        self.rebuild()

    def rebuild(self) -> None:
        n = self.found.n
        minimum = self.plan.seeds == "minimum"
        self.seeds = (
            MinimumSeeds(n, self.clock, self.plan.weights) if minimum else MinimalSeeds(n, self.clock)
        )
        known = [(kind, members) for kind in OTHER for members in self.found.of(kind)]
        for kind, members in [*known, *self.fixed]:
            self.seeds.add(kind, members)
        self.read = len(self.found.log)

    def get(self, candidate: Kind) -> int | None:
        for kind, members, _, retracted in self.found.log[self.read :]:
            if not retracted:
                self.seeds.add(kind, members)
            elif kind == "axp":  # a retracted CXp's clause is still true: it does flip
                self.rebuild()
                break
        self.read = len(self.found.log)
        return self.seeds.get(candidate)


def xpenum(checks: Checks, clock: Clock) -> Task[Stop | None]:
    found, plan = checks.found, checks.plan
    if not (yield from checks.prepare()):
        return None
    unexplored, misses = Map(found, plan, clock), 0
    paper, (aim, limit, quota) = plan.seeds == "paper", goal_of(plan)
    while True:
        yield from checks.settle()
        wanted: Kind = "axp" if wants_axp(aim, len(found.axps), len(found.cxps)) else "cxp"
        # A maximal seed for one kind is a minimal candidate for the other.
        candidate = OTHER[wanted] if plan.seeds == "maximal" else wanted
        if plan.seeds == "maximal" and not found.log:
            candidate = "axp"  # the empty seed, which settles at once an image that no erasure changes
        seed = unexplored.get(candidate)
        if seed is None:
            return None
        if has_enough(limit, quota, PATIENCE[plan.seeds], len(found.axps), len(found.cxps), misses):
            return "limit"
        before = len(found.of(wanted))
        flip = yield from checks.flip_within(checks.everything ^ seed)
        if flip is None:
            yield from checks.add_axp(seed, minimal=candidate == "axp" and not paper)
        else:
            yield from checks.add_cxp(flip, minimal=candidate == "cxp")
        misses = 0 if len(found.of(wanted)) > before else misses + 1


def goal_of(plan: Plan) -> tuple[int, int, int]:
    """The aim (1 for AXps, -1 for CXps), the limit and the AXps' quota, as compiled code takes them."""
    limit = int(min(NO_LIMIT if plan.limit is None else plan.limit, NO_LIMIT))
    aim = {"axp": 1, "cxp": -1, "both": int(plan.seeds == "paper")}[plan.aim]
    return aim, limit, plan.axp_quota(limit)


def wants_axp(aim: int, axps: int, cxps: int) -> bool:
    return aim > 0 or (aim == 0 and axps <= cxps)


def has_enough(limit: int, axp_quota: int, patience: int, axps: int, cxps: int, misses: int) -> bool:
    filled = axps >= axp_quota and cxps >= limit - axp_quota
    return axps + cxps >= limit and (filled or misses >= patience or axps + cxps >= 4 * (limit + patience))
