"""`audit` and `verify`, for a run as their commands do it, or for oracles. Only a run loads torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

if TYPE_CHECKING:
    from conxp.checking.auditing import Audit
    from conxp.checking.run_verification import VerifiedBehavior
    from conxp.checking.verification import Verification
    from conxp.engine.oracle import Oracle, Oracles
    from conxp.engine.results import Result
    from conxp.runs.run import Run


@overload
def audit(
    run: Run,
    /,
    erasers: Sequence[str] = (),
    time_limit: float | None = 3,
    *,
    top: int | None = 1,
    seed: int = 0,
) -> list[dict[str, Any]]: ...
@overload
def audit(
    oracles: Oracle | Sequence[Oracle],
    results: Result | Sequence[Result] | None = None,
    time_limit: float | None = None,
    seed: int = 0,
) -> Audit: ...
def audit(oracles: Any, *args: Any, **options: Any) -> Any:
    """Is the model monotone, and are the unproved explanations true? See `audit_run` and `audit_oracles`."""
    if not hasattr(oracles, "behaviors"):
        from conxp.checking.auditing import audit_oracles

        return audit_oracles(oracles, *args, **options)
    from conxp.checking.run_audit import audit_run

    if len(args) < 2:
        options.setdefault("time_limit", 3)
    return audit_run(oracles, *args, **options)


@overload
def verify(
    run: Run, /, time_limit: float | Literal["auto"] | None = "auto", *, z3: int | None = 300
) -> list[VerifiedBehavior]: ...
@overload
def verify(
    oracles: Oracles, results: Sequence[Result], time_limit: float | None = None, *, z3: int | None = 300
) -> Verification: ...
def verify(oracles: Any, *args: Any, **options: Any) -> Any:
    """Prove explanations again, by other means. See `verify_run` and `verify_oracles`."""
    if not hasattr(oracles, "behaviors"):
        from conxp.checking.verification import verify_oracles

        return verify_oracles(oracles, *args, **options)
    from conxp.checking.run_verification import verify_run

    if not args:
        options.setdefault("time_limit", "auto")
    return verify_run(oracles, *args, **options)
