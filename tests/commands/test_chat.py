import re

import pytest
from checkpoints import kl
from command_support import STOP, inputs_for, photo, press_ctrl_c

import qnn_export
from qnn_export.runtime.chat import Chat, ContextFullError
from qnn_export.runtime.sampling import Sampling

CAT, CUP = photo(), photo("coffee", (56, 84))
STORY = "The quick brown fox jumps over the lazy dog and runs far away. " * 3
TARGETS = ["simulation", pytest.param("emulator", marks=pytest.mark.slow)]


@pytest.fixture
def agrees(bundle, float_model, monkeypatch):
    """`agrees(chat, *turns)` sends the last turn, and gives the number of tokens reused.

    Its first logits must be those of a new model given all the turns, and of transformers.
    """
    exact, processor = float_model("qwen2_vl")

    def check(chat, *turns):
        seen, (text, *pictures) = [], turns[-1]
        with monkeypatch.context() as patch:
            patch.setattr(Sampling, "choose", lambda _, logits, draw: seen.append(logits) or 2)
            answer = chat.stream(text, pictures)
            assert list(answer) == []
        inputs, count = inputs_for(processor, *turns), len(seen[0])
        fresh = qnn_export.load(bundle("qwen2_vl")).logits(**inputs)
        assert kl(fresh[0, -1, :count], seen[0]) < 1e-3
        assert kl(exact(**inputs).logits[0, -1, :count], seen[0]) < 0.02
        assert answer.reused + answer.timings.prompt_tokens == inputs["input_ids"].shape[1]
        return answer.reused

    return check


@pytest.mark.parametrize("on", TARGETS)
def test_a_reused_cache_equals_a_fresh_run(bundle, float_model, dictate, agrees, on):
    model, processor = qnn_export.load(bundle("qwen2_vl"), on), float_model("qwen2_vl")[1]
    chat, opening = model.chat(), ("What is this?", CAT)
    dictate(STORY, STOP)
    assert chat.generate(opening[0], [CAT]) == STORY
    asked = inputs_for(processor, opening)["input_ids"].shape[1]
    held = asked + len(processor.tokenizer.encode(STORY))
    assert asked < model.manifest.methods["prefill"].tokens < held  # decode crossed a border
    turns = [opening, (STORY,), ("And this?", CUP)]
    assert agrees(chat, *turns) == held
    assert agrees(chat, *turns, ("",), ("Which is larger?",)) > held


def test_another_picture_of_the_same_size_is_not_reused(bundle, dictate, agrees):
    model = qnn_export.load(bundle("qwen2_vl"))
    ours, theirs = model.chat(), model.chat()
    dictate("Yes.", STOP, "Yes.", STOP)
    ours.generate("Look.", [CAT])
    theirs.generate("Look.", [photo("coffee")])  # the same token ids
    assert 0 < agrees(ours, ("Look.", CAT), ("Yes.",), ("Why?",)) < 8


@pytest.mark.parametrize("on", TARGETS)
@pytest.mark.parametrize("method", ["vision_24", "prefill", "decode"])
def test_ctrl_c_anywhere_leaves_the_chat_sound(bundle, dictate, agrees, monkeypatch, method, on):
    model = qnn_export.load(bundle("qwen2_vl"), on)
    chat, honest = model.chat(), model.engine.backend.call
    dictate("A cat.", STOP, "X")
    chat.generate("Look.", [CAT])

    def call(name, inputs):
        outputs = honest(name, inputs)
        return press_ctrl_c() if name == method else outputs

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model.engine.backend, "call", call)
        chat.generate("And this?", [CUP])
    # An answer counts as far as it got, and a message with no answer is forgotten.
    begun = [("And this?", CUP), ("X",)] * (method == "decode")
    assert agrees(chat, ("Look.", CAT), ("A cat.",), *begun, ("Go on.",)) > 30


def test_a_full_context_loses_nothing(bundle, dictate, agrees):
    chat = qnn_export.load(bundle("qwen2_vl")).chat()
    dictate("Yes.", STOP)
    chat.generate(STORY)
    with pytest.raises(ContextFullError, match="--context 256"):
        chat.generate(STORY * 2)
    assert agrees(chat, (STORY,), ("Yes.",), ("Briefly?",)) > 80
    chat.reset()
    assert agrees(chat, (STORY * 2,)) == 0


def test_a_seed_repeats_a_chat_but_not_its_draws(bundle, monkeypatch):
    model, draws = qnn_export.load(bundle("llama")), []
    monkeypatch.setattr(Sampling, "choose", lambda _, logits, draw: draws.append(draw) or 50)
    for _ in range(2):
        chat = model.chat(2, temperature=1, seed=5)
        chat.generate("One")
        chat.generate("Two")
    assert draws[:4] == draws[4:] and len(set(draws)) == 4


@pytest.fixture
def sent(monkeypatch):
    """For each message that reaches a chat: the turns before it, its text and its pictures."""
    record, honest = [], Chat.stream

    def stream(chat, prompt, images):
        record.append((len(chat.turns), prompt, list(images)))
        return honest(chat, prompt, images)

    monkeypatch.setattr(Chat, "stream", stream)
    return record


def test_a_session(bundle, command, dictate, sent, tmp_path):
    CUP.save(path := tmp_path / "my cup.png")
    dictate("One", STOP, "Two", STOP, "Three", STOP)
    lines = f"Look.\n\n/image '{path}'\nAnd this?\n/reset\n//etc\n/quit\nUnread\n"
    status, out, err = command("chat", bundle("qwen2_vl"), "--image", "sample:cat", piped=lines)
    assert (status, out) == (0, "One\nTwo\nThree\n")
    assert sent == [(0, "Look.", ["sample:cat"]), (2, "And this?", [str(path)]), (0, "/etc", [])]
    times = re.findall(r"^Host times.*", err, re.MULTILINE)
    assert ["reused" in line for line in times] == [False, True, False]


def test_mistakes_do_not_end_a_session(bundle, command, dictate):
    lines = f"/image absent.png\n/imgae x\n{STORY}\n{STORY * 2}\n/reset\nHello\n"
    for how, wanted in (("typed", 0), ("piped", 1)):
        dictate("One", STOP, "Two", STOP)
        status, out, err = command("chat", bundle("qwen2_vl"), **{how: lines})
        assert (status, out) == (wanted, "One\nTwo\n")
        missing, misspelt, full = re.findall("error: .*", err)
        assert "absent.png" in missing and "Use /image FILE" in misspelt
        assert "The context is full" in full and "Type /reset" in full


def test_ctrl_c_stops_an_answer_and_not_the_session(bundle, command, dictate, sent):
    dictate(press_ctrl_c, "So far", press_ctrl_c, "Done", STOP)
    arguments = "chat", bundle("qwen2_vl"), "--image", "sample:cat"
    status, out, err = command(*arguments, typed="One\nTwo\nThree\n")
    assert (status, out, err.count("Stopped.")) == (0, "So far\nDone\n", 2)
    # The first message got no answer, so its picture was still to send.
    assert sent == [(0, "One", ["sample:cat"]), (0, "Two", ["sample:cat"]), (2, "Three", [])]


def test_ctrl_c_ends_a_script(bundle, command, dictate):
    dictate("So far", press_ctrl_c)
    assert command("chat", bundle("llama"), piped="One\nTwo\n")[:2] == (130, "So far\n")


def test_a_text_model_takes_no_pictures(bundle, refusal):
    assert "text model" in refusal("chat", bundle("llama"), "--image", "sample:cat")
