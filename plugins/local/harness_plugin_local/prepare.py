"""Downloads and quantises a model: `python prepare.py SOURCE QUANTIZATION TARGET`.

It is a process of its own because the engine holds the interpreter's lock while it quantises, which would stall
every other session and Ctrl-C. Progress goes to stderr, and the reason for a failure to stdout.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        # Data only, and not the copies in other formats that many repositories keep in folders.
        return Path(
            snapshot_download(name, allow_patterns=["*.json", "*.jinja", "*.safetensors"], ignore_patterns="*/*")
        )
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ValueError(
            "it is neither a folder nor a model that Hugging Face lets you read. "
            "Check the name; for a gated model, set HF_TOKEN"
        ) from None


def prepare(source: str, quantization: str, target: Path) -> None:
    with FileLock(target.with_suffix(".lock")):
        if target.exists():  # another process was faster
            return
        folder = Path(source) if Path(source).is_absolute() else _download(source)
        for needed in ("config.json", "tokenizer.json", "*.safetensors"):
            if not any(folder.glob(needed)):
                raise ValueError(f"it has no {needed}. Choose a chat model with safetensors weights")
        print(f"Quantising {source} to {quantization}, once, into {target} ...", file=sys.stderr)
        os.environ.setdefault("RUST_LOG", "error")
        from mistralrs import Runner, Which

        unfinished = target.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        which: Any = Which.Plain(str(folder), write_uqff=str(unfinished / "model.uqff"))
        Runner(which, in_situ_quant=quantization)
        unfinished.rename(target)


if __name__ == "__main__":
    try:
        prepare(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        print(error)
        sys.exit(1)
