"""What a measurement was made with."""

import platform

from conxp import __version__


def machine() -> dict[str, str]:
    return {"conxp": __version__, "python": platform.python_version(), "system": platform.platform()}
