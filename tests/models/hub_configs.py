"""config.json and preprocessor_config.json in the forms that the hub's checkpoints have."""

import json

_QWEN = {
    "attention_dropout": 0.0,
    "bos_token_id": 151643,
    "eos_token_id": 151645,
    "hidden_act": "silu",
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-06,
    "rope_theta": 1000000.0,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
    "use_cache": True,
    "vocab_size": 151936,
}
_IDLE_WINDOW = {"sliding_window": 32768, "use_sliding_window": False}
_IDS = {
    "vision_start_token_id": 151652,
    "vision_end_token_id": 151653,
    "image_token_id": 151655,
    "video_token_id": 151656,
}
_MROPE = {"rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}}
_PATCHES = {"patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2}
_OLD_TOWER = {"depth": 32, "num_heads": 16, "in_chans": 3, "spatial_patch_size": 14, **_PATCHES}


def _sizes(width, ffn, layers, heads, kv_heads):
    return {
        "hidden_size": width,
        "intermediate_size": ffn,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    }


CONFIGS = {
    "Qwen2-VL-2B": {
        **(_QWEN | _IDLE_WINDOW | _IDS | _MROPE | _sizes(1536, 8960, 28, 12, 2)),
        "model_type": "qwen2_vl",
        "max_window_layers": 28,
        "vision_config": _OLD_TOWER | {"embed_dim": 1280, "mlp_ratio": 4, "hidden_size": 1536},
    },
    "Qwen2.5-VL-3B": {
        **(_QWEN | _IDLE_WINDOW | _IDS | _MROPE | _sizes(2048, 11008, 36, 16, 2)),
        "model_type": "qwen2_5_vl",
        "max_window_layers": 70,
        "vision_config": {
            **_OLD_TOWER,
            "hidden_act": "silu",
            "hidden_size": 1280,
            "intermediate_size": 3420,
            "out_hidden_size": 2048,
            "window_size": 112,
            "fullatt_block_indexes": [7, 15, 23, 31],
            "tokens_per_second": 2,
        },
    },
    "Qwen3-VL-2B": {
        **_IDS,
        "model_type": "qwen3_vl",
        "tie_word_embeddings": True,
        "text_config": {
            **(_QWEN | _sizes(2048, 6144, 28, 16, 8)),
            "model_type": "qwen3_vl_text",
            "attention_bias": False,
            "head_dim": 128,
            "rope_theta": 5000000,
            "rope_scaling": {
                "mrope_interleaved": True,
                "mrope_section": [24, 20, 20],
                "rope_type": "default",
            },
        },
        "vision_config": {
            **(_PATCHES | {"patch_size": 16}),
            "model_type": "qwen3_vl",
            "deepstack_visual_indexes": [5, 11, 17],
            "depth": 24,
            "hidden_act": "gelu_pytorch_tanh",
            "hidden_size": 1024,
            "in_channels": 3,
            "intermediate_size": 4096,
            "num_heads": 16,
            "num_position_embeddings": 2304,
            "out_hidden_size": 2048,
        },
    },
    "Qwen2.5-0.5B": {
        **(_QWEN | _IDLE_WINDOW | _sizes(896, 4864, 24, 14, 2)),
        "model_type": "qwen2",
        "max_window_layers": 21,
    },
    "Qwen3-0.6B": {
        **(_QWEN | _IDLE_WINDOW | _sizes(1024, 3072, 28, 16, 8)),
        "model_type": "qwen3",
        "attention_bias": False,
        "head_dim": 128,
        "max_window_layers": 28,
        "rope_scaling": None,
        "sliding_window": None,
    },
    "SmolLM2-135M": {
        **_sizes(576, 1536, 30, 9, 3),
        "model_type": "llama",
        "hidden_act": "silu",
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-05,
        "rope_interleaved": False,
        "rope_scaling": None,
        "rope_theta": 100000,
        "tie_word_embeddings": True,
        "vocab_size": 49152,
    },
    "Llama-3.2-1B": {
        **_sizes(2048, 8192, 16, 32, 8),
        "model_type": "llama",
        "attention_bias": False,
        "mlp_bias": False,
        "eos_token_id": [128001, 128008, 128009],
        "head_dim": 64,
        "hidden_act": "silu",
        "max_position_embeddings": 131072,
        "pretraining_tp": 1,
        "rms_norm_eps": 1e-05,
        "rope_theta": 500000.0,
        "rope_scaling": {
            "factor": 32.0,
            "high_freq_factor": 4.0,
            "low_freq_factor": 1.0,
            "original_max_position_embeddings": 8192,
            "rope_type": "llama3",
        },
        "tie_word_embeddings": True,
        "vocab_size": 128256,
    },
}

_QWEN2_PICTURES = {
    "min_pixels": 3136,
    "max_pixels": 12845056,
    "patch_size": 14,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "image_processor_type": "Qwen2VLImageProcessor",
}
PREPROCESSORS = {
    "qwen2_vl": _QWEN2_PICTURES | {"processor_class": "Qwen2VLProcessor"},
    "qwen2_5_vl": _QWEN2_PICTURES | {"processor_class": "Qwen2_5_VLProcessor"},
    "qwen3_vl": {
        "size": {"longest_edge": 16777216, "shortest_edge": 65536},
        "patch_size": 16,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_mean": [0.5, 0.5, 0.5],
        "image_std": [0.5, 0.5, 0.5],
        "processor_class": "Qwen3VLProcessor",
        "image_processor_type": "Qwen2VLImageProcessorFast",
    },
}


def use_hub_processor_files(folder, family, **changes):
    """The hub has preprocessor_config.json and chat_template.json, unlike save_pretrained."""
    template = (folder / "chat_template.jinja").read_text()
    (folder / "chat_template.jinja").unlink()
    (folder / "processor_config.json").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSORS[family] | changes))
    return folder
