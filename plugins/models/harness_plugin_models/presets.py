"""The services that are known by name, and how each departs from its protocol."""

from typing import Literal, NamedTuple


class Preset(NamedTuple):
    """One service's protocol, address, credentials and dialect."""

    name: str
    protocol: Literal["chat", "responses", "messages"] = "chat"
    base_url: str | None = None
    url_variable: str | None = None
    root: str = ""  # the API's path, for an address that is given without one
    key_variables: tuple[str, ...] = ()
    key_header: str = "authorization"
    token_command: str | None = None  # used at the service's own address, if there is no key
    domain: str | None = None  # of the service's own addresses, where each customer or region has another
    default_model: str | None = None
    prices: str | None = None  # the provider's id in genai-prices
    self_hosted: bool = False  # needs no key, and costs nothing by the token
    searches: bool = False
    # These concern Chat Completions only.
    output_cap: str = "max_tokens"
    takes_top_k: bool = True
    takes_pdfs: bool = True
    # Where it enforces a schema for the answer. On most servers that would keep the model from calling tools.
    output_schema: Literal["always", "without tools", "never"] = "without tools"


_ENTRA = "az account get-access-token --scope https://ai.azure.com/.default --query accessToken --output tsv"
_OPENAI = Preset(
    "openai",
    "responses",
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    prices="openai",
    output_cap="max_completion_tokens",
    takes_top_k=False,
    output_schema="always",
)
_AZURE = _OPENAI._replace(
    name="azure",
    base_url=None,
    url_variable="AZURE_OPENAI_ENDPOINT",
    root="/openai/v1",
    key_variables=("AZURE_OPENAI_API_KEY",),
    key_header="api-key",
    token_command=_ENTRA,
    domain=".azure.com",
    prices="azure",
)

# In the order in which their keys are looked for when no model is set.
PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "anthropic",
            "messages",
            "https://api.anthropic.com/v1",
            "ANTHROPIC_BASE_URL",
            key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
            default_model="claude-sonnet-5-6",
            prices="anthropic",
            searches=True,
        ),
        _OPENAI._replace(default_model="gpt-6.2-sol", searches=True),
        _OPENAI._replace(name="openai-chat", protocol="chat"),
        Preset(
            "gemini",
            base_url="https://generativelanguage.googleapis.com/v1beta/openai",
            key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
            default_model="gemini-3.8-flash",
            prices="google",
            takes_top_k=False,
        ),
        Preset(
            "deepseek",
            base_url="https://api.deepseek.com",
            key_variables=("DEEPSEEK_API_KEY",),
            default_model="deepseek-flash",
            prices="deepseek",
            takes_pdfs=False,
            output_schema="never",
            takes_top_k=False,
        ),
        Preset(
            "dashscope",
            base_url="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
            url_variable="DASHSCOPE_BASE_URL",
            root="/compatible-mode/v1",
            key_variables=("DASHSCOPE_API_KEY",),
            default_model="qwen3.7-plus",
            takes_pdfs=False,
            output_schema="never",
        ),
        Preset(
            "openrouter",
            base_url="https://openrouter.ai/api/v1",
            key_variables=("OPENROUTER_API_KEY",),
            default_model="anthropic/claude-sonnet-5.6",
            prices="openrouter",
            searches=True,
        ),
        _AZURE._replace(searches=True),
        _AZURE._replace(name="azure-chat", protocol="chat", takes_pdfs=False),
        Preset(
            "bedrock",
            "messages",
            url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
            key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
            domain=".api.aws",
            prices="aws",
        ),
        Preset(
            "vertex",
            "messages",
            url_variable="ANTHROPIC_VERTEX_BASE_URL",
            token_command="gcloud auth print-access-token",
            domain=".googleapis.com",
            prices="google",
        ),
        Preset(
            "foundry",
            "messages",
            url_variable="ANTHROPIC_FOUNDRY_BASE_URL",
            root="/anthropic",
            key_variables=("ANTHROPIC_FOUNDRY_API_KEY",),
            key_header="x-api-key",
            token_command=_ENTRA,
            domain=".azure.com",
            prices="anthropic",
        ),
        Preset(
            "ollama",
            base_url="http://127.0.0.1:11434/v1",
            url_variable="OLLAMA_HOST",
            root="/v1",
            key_variables=("OLLAMA_API_KEY",),
            takes_pdfs=False,
            self_hosted=True,
        ),
        Preset(
            "vllm",
            base_url="http://127.0.0.1:8000/v1",
            url_variable="VLLM_BASE_URL",
            root="/v1",
            key_variables=("VLLM_API_KEY",),
            takes_pdfs=False,
            self_hosted=True,
        ),
    )
}

# What `openai-chat:` assumes of an address that belongs to no preset.
COMPATIBLE = Preset("openai-chat", key_variables=_OPENAI.key_variables)
