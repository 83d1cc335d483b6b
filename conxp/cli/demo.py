"""`conxp demo`."""

from conxp.cli import options


def command(
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    report: options.Page = None,
    no_report: options.NoReport = False,
    json: options.Json = False,
) -> None:
    """Explain zero-shot CLIP on crops of photographs that ship with scikit-image."""
    from conxp.cli.printing import finish
    from conxp.jobs.demo import run_demo

    finish(
        run_demo(out=out, overwrite=overwrite, progress=True, report=False),
        out,
        report,
        no_report,
        json,
        False,
    )
