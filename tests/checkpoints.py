"""Small random checkpoints of every family, built by transformers with no download."""

import functools
import json

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from qnn_export.inputs.calibration import read_calibration
from qnn_export.inputs.pictures import open_picture

VOCABULARY = 640  # more than the tokenizer has, as in real checkpoints
CONTROLS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
    *("<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>"),
]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for p in m.content %}{% if p.type == 'image' %}PICTURE{% else %}{{ p.text }}"
    "{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
QWEN_IDS = {
    "vision_start_token_id": 3,
    "vision_end_token_id": 4,
    "image_token_id": 5,
    "video_token_id": 6,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
TEXT_FAMILIES = ("llama", "llama3", "qwen2", "qwen3")
VISION_FAMILIES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "idefics3")
FAMILIES = (*TEXT_FAMILIES, *VISION_FAMILIES)


def config_of(family, **changes):
    text = TEXT | changes
    rope = {"rope_type": "default", "rope_theta": 200.0}
    # In both layouts, rows get rotary pairs quick enough to turn within a small picture.
    sections = [6, 5, 5] if family == "qwen3_vl" else [2, 7, 7]
    mrope = text | {"rope_parameters": rope | {"mrope_section": sections}}
    tower = {"depth": 2, "num_heads": 2}
    newer = tower | {"hidden_size": 64, "intermediate_size": 108, "out_hidden_size": 128}
    siglip = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    siglip |= {"num_attention_heads": 2, "image_size": 64, "patch_size": 8}
    return {
        "llama": lambda: hf.LlamaConfig(**text, attention_bias=True, mlp_bias=True),
        "llama3": lambda: hf.LlamaConfig(**text, rope_parameters=dict(LLAMA3_ROPE)),
        "qwen2": lambda: hf.Qwen2Config(**text, tie_word_embeddings=True),
        "qwen3": lambda: hf.Qwen3Config(**text, head_dim=48),
        "qwen2_vl": lambda: hf.Qwen2VLConfig(
            text_config=mrope,
            vision_config=tower | {"embed_dim": 64, "hidden_size": 128, "mlp_ratio": 2},
            tie_word_embeddings=True,
            **QWEN_IDS,
        ),
        "qwen2_5_vl": lambda: hf.Qwen2_5_VLConfig(
            text_config=mrope,
            vision_config=newer | {"window_size": 56, "fullatt_block_indexes": [1]},
            **QWEN_IDS,
        ),
        "qwen3_vl": lambda: hf.Qwen3VLConfig(
            text_config=mrope | {"head_dim": 32},
            vision_config=newer | {"num_position_embeddings": 36, "deepstack_visual_indexes": [0]},
            **QWEN_IDS,
        ),
        "idefics3": lambda: hf.Idefics3Config(
            text_config=text | {"model_type": "llama"},
            vision_config=siglip,
            scale_factor=2,
            image_token_id=7,
            pad_token_id=0,
        ),
    }[family]()


def tokenizer():
    core = Tokenizer.from_str(_trained_tokenizer())
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>")


@functools.cache
def _trained_tokenizer():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=CONTROLS, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator((sample.text for sample in read_calibration(None)), trainer)
    return core.to_str()


def processor_of(family):
    words = tokenizer()
    if family in TEXT_FAMILIES:
        words.chat_template = TEMPLATE
        return words
    if family == "idefics3":
        size = {"longest_edge": 64}
        pictures = hf.Idefics3ImageProcessor(size={"longest_edge": 128}, max_image_size=size)
        template = TEMPLATE.replace("PICTURE", "<image>")
        return hf.Idefics3Processor(pictures, words, image_seq_len=16, chat_template=template)
    kind = {
        "qwen2_vl": hf.Qwen2VLProcessor,
        "qwen2_5_vl": hf.Qwen2_5_VLProcessor,
        "qwen3_vl": hf.Qwen3VLProcessor,
    }[family]
    video = hf.Qwen3VLVideoProcessor() if family == "qwen3_vl" else hf.Qwen2VLVideoProcessor()
    pictures = hf.Qwen2VLImageProcessor(patch_size=16 if family == "qwen3_vl" else 14)
    template = TEMPLATE.replace("PICTURE", "<|vision_start|><|image_pad|><|vision_end|>")
    return kind(pictures, words, video, chat_template=template)


def loader_of(config):
    seeing = hasattr(config, "vision_config")
    return hf.AutoModelForImageTextToText if seeing else hf.AutoModelForCausalLM


@torch.no_grad()
def randomize(name, weight):
    """Attention and logits are sharp, so that a wrong position or mask changes the result."""
    if weight.ndim == 1:
        centre = name.endswith("weight") * (1.4 if "q_norm" in name else 1)
        return weight.normal_(0, 0.1).add_(centre)
    loud = ("q_proj", "k_proj", "qkv", "lm_head", "embed_tokens")
    gain = 1.5 if any(part in name for part in loud) else 0.7
    return weight.normal_(0, gain * weight[0].numel() ** -0.5)


def build(family, **changes):
    torch.manual_seed(0)
    config = config_of(family, **changes)
    model = loader_of(config).from_config(config).float().eval()
    for name, weight in model.named_parameters():
        randomize(name, weight)
    return model


def write(folder, family, model=None, **saving):
    (model or build(family)).save_pretrained(folder, **saving)
    processor_of(family).save_pretrained(folder)
    return folder


def reference(folder):
    """transformers' float model and processor."""
    config = hf.AutoConfig.from_pretrained(folder)
    model = loader_of(config).from_pretrained(folder, dtype=torch.float32).eval()
    return model.requires_grad_(False), hf.AutoProcessor.from_pretrained(folder)


def edit_config(folder, **changes):
    edit_json(folder / "config.json", **changes)


def kl(wanted, actual):
    wanted, actual = wanted.log_softmax(-1), actual.log_softmax(-1)
    return float((wanted.exp() * (wanted - actual)).sum(-1).mean())


def edit_json(path, **changes):
    """A value of `...` removes its key."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))


def edit_tensors(folder, change):
    """`change` alters the dictionary of tensors in place."""
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file({key: value.clone() for key, value in tensors.items()}, folder / "new")
    (folder / "new").replace(folder / "model.safetensors")


def add_custom_code(folder, witness):
    """Every settings file asks for a module of the checkpoint's own, which makes `witness`."""
    (folder / "custom.py").write_text(f"open({str(witness)!r}, 'w')\nclass Thing: pass\n")
    kinds = ("AutoConfig", "AutoModelForCausalLM", "AutoProcessor", "AutoImageProcessor")
    classes = dict.fromkeys(kinds, "custom.Thing") | {"AutoTokenizer": ["custom.Thing"] * 2}
    for path in folder.glob("*config.json"):
        edit_json(path, auto_map=classes)


def contents(folder):
    """Everything in a folder, to show that nothing changed."""
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")
    }


def inputs_of(family, processor, pictures=0, repeats=3):
    """The processor's outputs for a question. No picture fills a bucket, but for SmolVLM's."""
    text = "The quick brown fox jumps over the lazy dog and runs far away. " * repeats
    if family in TEXT_FAMILIES:
        return dict(processor(text, return_tensors="pt"))
    content = [*[{"type": "image"}] * pictures, {"type": "text", "text": text}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    if family == "idefics3":
        side, options = 32, {"do_image_splitting": False}
    else:
        side, options = processor.image_processor.patch_size * 2, {}
    grids = [("sample:cat", 5, 3), ("sample:astronaut", 1, 5)][:pictures]
    images = [open_picture(name).resize((wide * side, high * side)) for name, wide, high in grids]
    return dict(processor(text=text, images=images or None, return_tensors="pt", **options))
