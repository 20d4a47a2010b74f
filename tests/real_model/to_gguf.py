"""Download SmolLM3-3B and write it as an 8-bit GGUF file for llama.cpp.

Usage: to_gguf.py OUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

HUB_NAME = "HuggingFaceTB/SmolLM3-3B"
CALLS = r"""{{- content -}}
{%- for call in message.tool_calls or [] -%}
{%- set given = call.function.arguments if call.function.arguments is string else call.function.arguments | tojson -%}
{{- '' if loop.first else '\n' -}}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + given + '}\n</tool_call>' -}}
{%- endfor -%}
{{- '<|im_end|>\n' -}}"""


def add_tokenizer(out: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    vocab = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(vocab, key=vocab.get)

    def kind(text: str) -> gguf.TokenType:
        if text not in added:
            return gguf.TokenType.NORMAL
        return gguf.TokenType.CONTROL if text.startswith("<|") else gguf.TokenType.USER_DEFINED

    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smaug-bpe")
    out.add_token_list(tokens)
    out.add_token_types([kind(text) for text in tokens])
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)


def chat_template(folder: Path) -> str:
    """The model's own template, which it needs word for word, but keeping an assistant's tool calls in the history."""
    template, end = (folder / "chat_template.jinja").read_text(), '{{- content.lstrip("\\n") + "<|im_end|>\\n" -}}'
    assert end in template, "the template has changed"
    return template.replace(end, CALLS).replace("{% generation %}", "").replace("{% endgeneration %}", "")


def interleave_rotary(weight: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp keeps each head's rotary pairs side by side; the hub keeps them in two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def main(target: str) -> None:
    folder = Path(
        snapshot_download(HUB_NAME, allow_patterns=["config.json", "tokenizer.json", "*.jinja", "*.safetensors"])
    )
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(target, "smollm3")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_tokenizer(out, folder, config)
    out.add_chat_template(chat_template(folder))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for shard in sorted(folder.glob("*.safetensors")):
        with safe_open(shard, "np") as weights:
            for key in weights.keys():  # noqa: SIM118 (it is no dict)
                weight = weights.get_tensor(key).astype(np.float32)
                if count := heads.get(key.split(".")[-2]):
                    weight = interleave_rotary(weight, count)
                name = names.get_name(key, try_suffixes=(".weight",))
                if weight.ndim == 1:
                    out.add_tensor(name, weight)
                else:
                    out.add_tensor(name, gguf.quantize(weight, q8), raw_dtype=q8)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
