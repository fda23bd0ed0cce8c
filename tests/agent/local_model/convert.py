"""Usage: convert.py OUT.gguf

Downloads SmolLM2-135M-Instruct and writes it for llama.cpp. llama.cpp's own converter would need PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  Teaches numpy the weights' bfloat16.
import numpy
from huggingface_hub import hf_hub_download
from safetensors import safe_open

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch_json(name):
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_bytes())


def write_shape(writer, config):
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])


def write_vocabulary(writer, tokenizer):
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    special = {added["id"] for added in tokenizer["added_tokens"] if added["special"]}
    ids = range(len(by_id))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list([by_id[number] for number in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if number in special else gguf.TokenType.NORMAL for number in ids])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )


def write_weights(writer, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    # Rotary embeddings pair a head's two halves in the original, and neighbouring rows in llama.cpp.
    interleaved = numpy.arange(head).reshape(2, -1).T.ravel()
    with safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "numpy") as weights:
        for name in weights.keys():  # noqa: SIM118  It is not a dict.
            tensor = weights.get_tensor(name).astype("float32")  # The portable build is far slower on half floats.
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                tensor = tensor[(numpy.arange(0, len(tensor), head)[:, None] + interleaved).ravel()]
            target = names.get_name(name.removesuffix(".weight")) + ".weight"
            writer.add_tensor(target, tensor)


def main(out):
    config = fetch_json("config.json")
    writer = gguf.GGUFWriter(out, "llama")
    write_shape(writer, config)
    write_vocabulary(writer, fetch_json("tokenizer.json"))
    write_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
