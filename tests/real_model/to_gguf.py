"""Download a SmolLM2 instruct model and write it as an 8-bit GGUF file for llama.cpp.

Usage: to_gguf.py HUB_NAME OUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open


def add_tokenizer(out: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    tokens = sorted(vocab, key=vocab.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    out.add_token_merges(merges)
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)


def interleave_rotary(weight: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp keeps each head's rotary pairs side by side; the hub keeps them in two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def main(hub_name: str, target: str) -> None:
    folder = Path(snapshot_download(hub_name, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(target, "llama")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_tokenizer(out, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    with safe_open(folder / "model.safetensors", "np") as weights:
        for key in weights.keys():  # noqa: SIM118 - it is not a dict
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
