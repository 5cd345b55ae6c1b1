"""Which commit this copy of mqops came from, as far as its installer recorded."""

import json
import time
from pathlib import Path

import mqops


def commit_and_build_time() -> tuple[str, str]:
    """The commit, known after an install from a git URL, and when the files were put in place."""
    package = Path(mqops.__file__)
    built = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(package.stat().st_mtime))
    origin = package.parents[1] / f"mqops-{mqops.__version__}.dist-info" / "direct_url.json"
    try:
        return str(json.loads(origin.read_bytes())["vcs_info"]["commit_id"]), built
    except (OSError, ValueError, KeyError):
        return "unknown", built
