"""What a file's exports are called."""

import hashlib
import os
import re
from pathlib import Path

EXPORT_CODE = re.compile(r"-[0-9a-f]{12}(-page\d+)?((?P<kind>-face\d+|-drawn)|-\w+)?\.\w+$")


def export_name(absolute: str, *version: str) -> str:
    """`folder/stem-code`. The code, from `version`, tells apart namesakes, a file's versions, and settings."""
    folder, stem = (
        re.sub(r"[^\w-]+", "_", part)[:40] or "_" for part in (Path(absolute).parent.name, Path(absolute).stem)
    )
    code = hashlib.sha256(os.fsencode("\0".join(version))).hexdigest()[:12]
    return f"{folder}/{stem}-{code}"


def without_code(name: str) -> str:
    """What the export names of a file's versions have in common."""
    return name.rpartition("-")[0]
