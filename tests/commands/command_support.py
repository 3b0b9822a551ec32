"""What the commands' tests share. The references here use transformers alone."""

import signal

import torch
from PIL import Image
from skimage import data

STOP = "<|im_end|>"
HOSTILE = """</dd></title><script>alert(1)</script><img src=x onerror="alert(2)"> {{ 6*7 }} &lt;"""


def photo(name="chelsea", size=(140, 84)):
    """At a size that the Qwen2-VL bundle takes as it is: 60 patches of a bucket of 80."""
    return Image.fromarray(getattr(data, name)()).resize(size)


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def inputs_for(processor, *turns):
    """The processor's outputs for a chat. Each turn is its text, then any pictures."""
    messages = [
        {
            "role": ("user", "assistant")[n % 2],
            "content": [*({"type": "image"} for _ in pictures), {"type": "text", "text": text}],
        }
        for n, (text, *pictures) in enumerate(turns)
    ]
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    pictures = [picture for _, *pictures in turns for picture in pictures]
    return dict(processor(text=text, images=pictures or None, return_tensors="pt"))


def greedy(model, processor, inputs, count):
    """transformers' answer, but for a last character that is unfinished."""
    tokenizer = processor.tokenizer
    unused = list(range(len(tokenizer), model.config.text_config.vocab_size))
    ids = model.generate(**inputs, max_new_tokens=count, do_sample=False, suppress_tokens=unused)
    text = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return text.lstrip(" ").rstrip("\ufffd")


def relative_l2(actual, wanted):
    return float(torch.dist(actual, wanted) / wanted.norm())
