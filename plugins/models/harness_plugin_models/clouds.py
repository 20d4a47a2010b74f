"""The addresses of Claude at the three clouds, from the variables that Anthropic's SDK reads."""

import os
import re
from urllib.parse import quote

from harness_host import SetupError

_VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}


def address(cloud: str) -> str | None:
    """The base URL of that preset, or `None` if it is not one of these clouds."""
    match cloud:
        case "bedrock":
            return f"https://bedrock-mantle.{_variable(cloud, 'AWS_REGION', 'AWS_DEFAULT_REGION')}.api.aws/anthropic"
        case "foundry":
            return f"https://{_variable(cloud, 'ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com/anthropic"
        case "vertex":
            region = _variable(cloud, "CLOUD_ML_REGION")
            return f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform')}.googleapis.com/v1"
    return None


def vertex_path(base_path: str, model: str) -> str:
    """Vertex names the project and the model in the path. A base URL may have the project already."""
    path = f"publishers/anthropic/models/{quote(model, safe='@')}:streamRawPredict"
    if "/projects/" in base_path:
        return path
    project = _variable("vertex", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", form=r"[\w.:-]+")
    return f"projects/{project}/locations/{_variable('vertex', 'CLOUD_ML_REGION')}/{path}"


def _variable(cloud: str, *names: str, form: str = r"[\w-]+") -> str:
    for name in names:
        if value := os.environ.get(name, "").strip():
            if not re.fullmatch(form, value, re.ASCII):  # it becomes part of the address that gets the key
                raise SetupError(f"{name} must be a plain name, such as a region's, and not {value!r:.80}.")
            return value
    raise SetupError(f"The provider {cloud} needs {names[0]}. Set that variable, or pass --base-url URL.")
