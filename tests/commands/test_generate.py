import math
import re
from collections import Counter

import pytest
import torch
import transformers
from checkpoints import tokenizer
from command_support import STOP, inputs_for, photo, press_ctrl_c
from tokenizers import Tokenizer, decoders, models

import qnn_export
from qnn_export import ExportError
from qnn_export.runtime.answer import Transcript
from qnn_export.runtime.sampling import Sampling

SCRIPTS = "猫が好き 🙂👍🏽 naïve Ελλάς مرحبا नमस्ते 𝄞."


@pytest.fixture(scope="module")
def model(bundle):
    return qnn_export.load(bundle("qwen2_vl"))


def test_each_token_is_transformers_choice(model, float_model):
    exact, processor = float_model("qwen2_vl")
    pictures = [photo(), photo("coffee", (56, 84))]
    answer = model.stream("Compare them.", pictures, max_new_tokens=12)
    assert "".join(answer) == answer.text and (len(answer.tokens), answer.ending) == (12, "limit")
    inputs, chosen = inputs_for(processor, ("Compare them.", *pictures)), answer.tokens
    asked = inputs["input_ids"].shape[1]
    for name in set(inputs) - {"pixel_values", "image_grid_thw"}:
        more = {"input_ids": chosen, "attention_mask": [1] * 12}.get(name, [0] * 12)
        inputs[name] = torch.cat([inputs[name], torch.tensor([more])], 1)
    scores = exact(**inputs).logits[0, asked - 1 : -1, : len(processor.tokenizer)]
    # 8-bit weights may break a near tie the other way, and nothing else.
    assert (scores.amax(1) - scores[range(12), chosen]).max() < 0.15


def test_the_command_prints_the_answer_then_its_times(model, bundle, command, dictate, tmp_path):
    photo().save(path := tmp_path / "a cat's $(photo).png")
    dictate("A cat.", STOP)
    status, out, err = command("generate", bundle("qwen2_vl"), "--prompt", "Who?", "--image", path)
    assert (status, out) == (0, "A cat.\n")
    asked, said = len(model.request([model.turn("Who?", [path])]).ids), tokenizer().encode("A cat.")
    times = re.search(
        r"^Host times \(simulation\), not a phone's: vision (\S+) s;"
        rf" prefill (\S+) s \({asked} tokens\); decode (\S+) s \({len(said)} tokens,"
        r" (\S+) tokens/s\); first token (\S+) s\.$",
        err,
        re.MULTILINE,
    )
    vision, prefill, decode, speed, first = map(float, times.groups())
    assert first == pytest.approx(vision + prefill, abs=0.002) and min(vision, prefill) > 0
    assert len(said) / speed == pytest.approx(decode, rel=0.05, abs=0.001)


def test_an_answer_that_is_cut_short_says_why(bundle, command, dictate):
    dictate("x" * 500)
    run = command("generate", bundle("llama"), "--prompt", "hi", "--max-new-tokens", 3)
    assert run.out == "xxx\n" and "Raise --max-new-tokens" in run.err
    run = command("generate", bundle("llama"), "--prompt", "#" * 235)
    assert run.status == 0 and "the context of 256 tokens is full" in run.err
    turn = [{"role": "user", "content": "#" * 235}]
    template = transformers.AutoTokenizer.from_pretrained(bundle("llama") / "processor")
    asked = len(template.apply_chat_template(turn, add_generation_prompt=True)["input_ids"])
    assert run.out == "x" * (256 - asked + 1) + "\n"  # the last token needs no place


def test_an_answer_cannot_drive_the_terminal(bundle, command, dictate):
    dictate("\x1b]0;title\x07\r\x9b2J\tok\nyes", STOP)
    run = command("generate", bundle("llama"), "--prompt", "hi")
    assert run.out == "\\x1b]0;title\\x07\\r\\x9b2J\tok\nyes\n"


def test_ctrl_c_keeps_what_was_said(bundle, command, dictate):
    dictate("So far", press_ctrl_c)
    status, out, err = command("generate", bundle("llama"), "--prompt", "hi")
    assert (status, out, err.strip()) == (130, "So far\n", "Interrupted.")


def test_streamed_text_never_splits_a_character(model, dictate):
    assert len(tokenizer().encode("猫")) == 3
    dictate(SCRIPTS, STOP)
    pieces = list(model.stream(SCRIPTS))
    assert "".join(pieces) == SCRIPTS and pieces[:2] == ["猫", "が"]
    dictate(SCRIPTS)
    assert model.generate("hi", max_new_tokens=5) == "猫"


def test_nor_with_a_sentencepiece_tokenizer():
    """Its decoder drops a leading space, and spoils a whole run of bytes if one is missing."""
    vocabulary = {f"<0x{n:02X}>": n for n in range(256)} | {"▁a": 256}
    core = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    core.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    transcript = Transcript(words)
    pieces = [transcript.add(token) for token in [256, 256, *SCRIPTS.encode(), *"猫".encode()[:2]]]
    assert [piece for piece in pieces if piece] == ["a", " a", *SCRIPTS]
    assert transcript.text == "a a" + SCRIPTS


def test_one_seed_gives_one_answer(model):
    def answer(**sampling):
        return model.generate("Tell a story.", max_new_tokens=10, **sampling)

    assert answer(temperature=1, seed=1) == answer(temperature=1, seed=1)
    assert answer(temperature=1, seed=1) != answer(temperature=1, seed=2)
    assert answer(temperature=9, top_k=1) == answer()


def test_sampling_has_transformers_distribution():
    logits, sampling = torch.tensor([0.3, 2.0, -1.0, 1.1, 1.9, 0.0]), Sampling(0.7, top_k=4)
    scores = transformers.TemperatureLogitsWarper(0.7)(None, logits[None])
    wanted = transformers.TopKLogitsWarper(4)(None, scores).softmax(-1)[0]
    counts = Counter(sampling.choose(logits, n / 1000) for n in range(1000))
    assert [counts[n] / 1000 for n in range(6)] == pytest.approx(wanted.tolist(), abs=1e-3)
    assert sampling.choose(logits, math.nextafter(1, 0)) == 0


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_an_overflow_is_an_error_and_not_a_token(value):
    for sampling in (Sampling(), Sampling(1.0)):
        with pytest.raises(ExportError, match="overflowed"):
            sampling.choose(torch.tensor([0.0, value, 1.0]), 0.5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"prompt": " \n"}, "empty"),
        ({"prompt": "a" * 10**6}, "far longer than the context"),
        ({"prompt": "caf\udce9"}, "not valid UTF-8"),
        ({"images": "sample:cat"}, "must be a list"),
        ({"images": ["absent.png"]}, "absent.png"),
        ({"max_new_tokens": 0}, "1 or more"),
        ({"temperature": math.nan}, "temperature"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_bad_requests(model, arguments, words):
    with pytest.raises(ExportError, match=words):
        model.generate(**{"prompt": "hi"} | arguments)


def test_two_answers_cannot_share_the_cache(model, dictate):
    dictate("x" * 20)
    first = model.stream("One")
    next(first)
    assert model.generate("Two", max_new_tokens=2) == "xx"
    with pytest.raises(ExportError, match="later request"):
        next(first)
