"""Images, PDFs and notebooks, in a form that a model can take. Their libraries are optional and lazy."""

import base64
import io
import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness_host import Image, ToolError, ToolResult, head_and_tail

IMAGE = re.compile(rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S)

_LARGEST_IMAGE = 3_750_000  # 5 MB in base64
_LONGEST_SIDE = 2000
_PDF_SECONDS = 25
_OUTPUT_CHARACTERS = 2000
_EXTRA = "The user can install harness-host with the extra `documents`"


def image(path: str, content: bytes, kind: str) -> ToolResult:
    """The image as a result, scaled down if it is large and Pillow is installed."""
    said = f"{path} is an image of {len(content):,} bytes."
    if find_spec("PIL") and (smaller := _scaled_down(content)):
        content, kind, how = smaller
        said += how
    if len(content) > _LARGEST_IMAGE:
        remedy = "" if find_spec("PIL") else f" {_EXTRA}, which scales images down."
        raise ToolError(f"{path} is an image of more than {_LARGEST_IMAGE:,} bytes. Make a smaller copy.{remedy}")
    return ToolResult(data=said, images=[Image(f"image/{kind}", base64.b64encode(content).decode())])


def _scaled_down(content: bytes) -> tuple[bytes, str, str] | None:
    from PIL import Image as Pillow
    from PIL import ImageOps

    try:
        with Pillow.open(io.BytesIO(content)) as picture:
            width, height = picture.size
            if max(width, height) <= _LONGEST_SIDE and len(content) <= _LARGEST_IMAGE:
                return None
            picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            upright = ImageOps.exif_transpose(picture).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError):
        return None
    flat, saved = Pillow.new("RGB", upright.size, "white"), io.BytesIO()
    flat.paste(upright, mask=upright)
    flat.save(saved, "JPEG", quality=85)
    return (
        saved.getvalue(),
        "jpeg",
        f" It is {width} by {height} pixels, and is shown at {flat.width} by {flat.height}.",
    )


def pdf_text(path: str, content: bytes) -> bytes:
    """In a process of its own, since PDFium is not safe in threads and a damaged file can crash it."""
    if not find_spec("pypdfium2"):
        raise ToolError(f"{path} is a PDF, and no reader is installed. {_EXTRA}.")
    command = [sys.executable, "-P", str(Path(__file__).with_name("pdf_pages.py"))]
    try:
        return subprocess.run(command, input=content, capture_output=True, timeout=_PDF_SECONDS, check=True).stdout
    except subprocess.TimeoutExpired:
        raise ToolError(f"{path} is a PDF that takes over {_PDF_SECONDS} s to read. Split it first.") from None
    except subprocess.CalledProcessError:
        raise ToolError(f"{path} is a PDF that is damaged, or needs a password.") from None


def notebook_text(content: bytes) -> bytes | None:
    """Each cell with its output, or `None` if this is not a well-formed notebook."""
    try:
        cells = enumerate(json.loads(content)["cells"], 1)
        return "".join(_cell(number, cell) for number, cell in cells).encode(errors="replace") or None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _cell(number: int, cell: dict[str, Any]) -> str:
    lines = [f"[Cell {number}, {cell['cell_type']}]", "".join(cell["source"])]
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        text = output.get("text") or data.get("text/plain") or f"({', '.join(data)})"
        if "ename" in output:
            text = f"{output['ename']}: {output['evalue']}"
        lines += ["[Output]", head_and_tail("".join(text), _OUTPUT_CHARACTERS)]
    return "".join(line.removesuffix("\n") + "\n" for line in lines)
