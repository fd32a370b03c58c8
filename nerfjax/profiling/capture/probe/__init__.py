"""What runs inside a profiled program, which needs no change for it.

Python loads `sitecustomize` from this folder, however the command comes to start it. That Python may not have
nerfjax, so these modules import only the standard library and the program's own JAX.
"""

import json
import os
from pathlib import Path
from typing import Any


def variables(out: Path, **settings: Any) -> dict[str, str]:
    """The environment entries that load the probe. `settings` are the other arguments of `nerfjax_probe.Probe`."""
    path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "PYTHONPATH": os.pathsep.join(path),
        "NERFJAX_PROBE": json.dumps({"out": str(out.absolute()), **settings}),
        # Or a cached program comes with the scopes and lines of whichever code first compiled it.
        "JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY": "true",
    }
