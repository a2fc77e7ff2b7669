"""Saves an exported model as an archive that is small enough to keep in the repository."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

EXPORTS = Path(__file__).resolve().parent / "exports"
# These hold the paths of the machine that exported.
LOCAL_KEYS = ("stack_trace", "from_node", "guards_code")
# The part of a frame's path that lies outside its package.
LOCAL_FOLDERS = re.compile(r'(?<=File ")(?:[^"]*/(?=site-packages/)|[^"]*/)')


def without_local_keys(value: Any, keys: tuple[str, ...]) -> Any:
    if isinstance(value, list):
        return [without_local_keys(item, keys) for item in value]
    if isinstance(value, dict):
        return {key: without_local_keys(value[key], keys) for key in value if key not in keys}
    return LOCAL_FOLDERS.sub("", value) if isinstance(value, str) else value


def save_small(program: ExportedProgram, path: Path, with_tracebacks: bool = False) -> None:
    """Saves only the archive's JSON, which is all that oomph reads."""
    keys = tuple(key for key in LOCAL_KEYS if not (with_tracebacks and key == "stack_trace"))
    whole = io.BytesIO()
    torch.export.save(program, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if name.endswith(".json"):
                text = json.dumps(without_local_keys(json.loads(source.read(name)), keys))
                target.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
