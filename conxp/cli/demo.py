"""`conxp demo`."""

from conxp.cli import options


def command(
    out: options.Out = None, overwrite: options.Overwrite = False, json: options.Json = False
) -> None:
    """Explain zero-shot CLIP on crops of photographs that ship with scikit-image."""
    from conxp.cli.printing import print_run
    from conxp.pipeline.demo import run_demo

    print_run(run_demo(out=out, overwrite=overwrite, progress=True), out, json)
