"""The runner by itself, with no Python to check the bundle or the messages first."""

import io
import os
import shutil
import subprocess

import pytest
import torch
from phone_support import AWKWARD, edit_manifest, flip_a_bit, rewrite, sealed

from qnn_export import ExportError
from qnn_export.bundle.folder import open_bundle
from qnn_export.bundle.network import port_dtype
from qnn_export.runtime.phone.channel import decode, encode
from qnn_export.runtime.phone.twin import write_twin

PREFILL = {
    **{"do": "prefill", "kept": 0, "hidden": False, "pictures": []},
    **{"ids": [30, 31, 32], "positions": [0, 0, 0, 1, 1, 1, 2, 2, 2]},
}
NEXT = {"do": "next", "temperature": 0, "top_k": 1, "draw": 0}


@pytest.fixture
def talk(kit):
    """`talk(folder, *messages)` gives the runner's exit status and replies."""

    def run(folder, *messages):
        done = subprocess.run(
            [kit / "qnn-runner", folder],
            input=b"".join(messages),
            capture_output=True,
            env=os.environ | {"LD_LIBRARY_PATH": str(kit)},
        )
        stream, replies = io.BytesIO(done.stdout), []
        while stream.tell() < len(done.stdout):
            replies.append(decode(stream)[0])
        if done.returncode:
            assert done.stderr.decode().splitlines()[-1] == f"qnn-runner: {replies[-1]['error']}"
        return done.returncode, replies

    return run


DAMAGE = [
    (rewrite("model.pte", lambda data: data[:-1]), "model.pte is missing, truncated or altered"),
    (rewrite("model.pte", lambda data: b""), "model.pte is missing, truncated"),
    (rewrite("model.pte", flip_a_bit), "model.pte is missing, truncated"),
    (rewrite("manifest.json", lambda data: data[:99]), "manifest.json is missing, truncated"),
    (rewrite("manifest.json", lambda data: data.replace(b": 256", b": 255")), "or altered"),
    (rewrite("SHA256SUMS", lambda data: data[:70]), "or altered"),
    (lambda folder: (folder / "model.pte").unlink(), "model.pte is missing"),
    (lambda folder: (folder / "SHA256SUMS").unlink(), "SHA256SUMS is missing"),
    (shutil.rmtree, "manifest.json is missing"),
    (sealed(lambda m: m.update(format=2)), "has bundle format 2, newer than this runner's 1"),
    (sealed(lambda m: m.pop("caches")), "malformed. 'caches' is missing"),
    (sealed(lambda m: m.update(context=512)), "does not fit the program, at mask"),
    (sealed(lambda m: m.update(vocabulary=10**6)), "at vocabulary"),
    (sealed(lambda m: m["caches"][0].update(axis=1)), "at keys.0"),
    (sealed(lambda m: m["caches"][0].update(axis=9)), "at keys.0"),
    (sealed(lambda m: m["caches"].pop()), "at values.1"),
    (sealed(lambda m: m["methods"]["prefill"].update(tokens=0)), "at context"),
    (sealed(lambda m: m["methods"]["head"]["outputs"][0].update(shape=[9])), "at head"),
    (sealed(lambda m: m["methods"].pop("decode")), "no method decode"),
]


@pytest.mark.parametrize(("damage", "message"), DAMAGE)
def test_a_damaged_bundle_is_refused(talk, twin, tmp_path, damage, message):
    folder = shutil.copytree(twin("qwen2_vl"), tmp_path / AWKWARD)
    damage(folder)
    status, (reply,) = talk(folder, encode(PREFILL))
    assert status == 1
    assert message in reply["error"]


def test_checksums_hold_at_every_length_of_padding(talk, twin, tmp_path):
    folder = shutil.copytree(twin("idefics3"), tmp_path / "bundle")
    for length in range(64):
        edit_manifest(folder, lambda m, name="x" * length: m.update(model=name, context=None))
        assert "'context' must be a number" in talk(folder)[1][0]["error"]


def test_shared_weights_are_refused_on_x86(talk, bundle):
    status, (reply,) = talk(bundle("idefics3"))
    assert status == 1
    assert "only a phone can load" in reply["error"]


def test_a_twin_never_replaces_its_bundle(bundle):
    with pytest.raises(ExportError, match="within the bundle"):
        write_twin(open_bundle(bundle("idefics3")), bundle("idefics3"))


def test_a_malformed_request_is_refused_and_changes_nothing(talk, twin):
    folder = twin("qwen2_vl")
    ports = open_bundle(folder).manifest.methods["vision_24"].inputs
    inputs = [torch.ones(port.shape, dtype=port_dtype(port)) for port in ports]
    picture = {"method": "vision_24", "first_token": 1, "tokens": 2, "inputs": len(inputs)}
    mask = next(n for n, port in enumerate(ports) if port.name == "mask")
    twos = (inputs[mask].to(torch.uint8) * 2).view(torch.bool)

    def with_picture(tensors=inputs, **changes):
        return encode(PREFILL | {"pictures": [picture | changes]}, tensors)

    def of_length(count, **changes):
        return PREFILL | {"ids": [30] * count, "positions": [0] * 3 * count} | changes

    faults = {
        encode({}): "'do' is missing",
        encode({"do": "dance"}): "Cannot do 'dance'",
        encode(of_length(0)): "The prompt has 0 tokens",
        encode(of_length(257)): "The context holds 1 to 256",
        encode(PREFILL | {"ids": [30, 31, 10**6]}): "outside the vocabulary",
        encode(PREFILL | {"ids": [30, 31, -1]}): "'ids' must be a whole number",
        encode(PREFILL | {"ids": [30, 31, 1.5]}): "'ids' must be a whole number",
        encode(PREFILL | {"ids": "hello"}): "'ids' must be a list",
        encode(PREFILL | {"positions": [0, 1, 2]}): "3 finite numbers for each token",
        encode(PREFILL | {"positions": [1e300] * 9}): "3 finite numbers for each token",
        encode(PREFILL | {"kept": 3}): "at least one token",
        encode(of_length(9, kept=8)): "does not hold the first 8 tokens",
        encode(of_length(3, kept=2)): "does not hold the first 2 tokens",
        encode(PREFILL | {"kept": 2, "positions": [0] * 9}): "first 2 tokens at these positions",
        encode(PREFILL, inputs): "belong to no picture",
        with_picture(inputs[1:]): "lack some of their tensors",
        with_picture(inputs[1:], inputs=len(inputs) - 1): f"takes {len(inputs)} inputs",
        with_picture([inputs[0][..., 1:], *inputs[1:]]): "Input 0 of vision_24 must be float32",
        with_picture([inputs[0] * torch.nan, *inputs[1:]]): "must be finite",
        with_picture([*inputs[:mask], twos, *inputs[mask + 1 :]]): "only 0 and 1",
        with_picture(method="vision_7"): "no method vision_7",
        with_picture(method="head"): "not a vision method",
        with_picture(first_token=2): "within the prompt",
        with_picture(tokens=0): "1 to 6 tokens, not 0",
        encode(of_length(9, pictures=[picture | {"tokens": 7}]), inputs): "1 to 6 tokens, not 7",
        encode(PREFILL | {"pictures": [picture] * 2}, inputs * 2): "not overlap",
        encode(NEXT | {"temperature": -1}): "temperature must be",
        encode(NEXT | {"top_k": 0}): "top_k one or more",
        encode(NEXT | {"draw": 1}): "draw in [0, 1)",
        encode({"do": "call", "method": "nothing"}): "no method nothing",
        encode({"do": "call", "method": "embed"}, [torch.tensor([10**6]), torch.ones(1, 3)]): (
            "embed failed"
        ),
    }
    prefill, following = encode(PREFILL), [encode(NEXT)] * 3
    status, replies = talk(folder, following[0], prefill, *following, prefill, *faults, *following)
    assert status == 0
    assert "Prefill a prompt first" in replies[1]["error"]
    for reply, message in zip(replies[7:-3], faults.values(), strict=True):
        assert message in reply["error"]
    assert [each["token"] for each in replies[-3:]] == [each["token"] for each in replies[3:6]]


BROKEN = {
    "words": (b"hello\n", "not valid at byte 0"),
    "bytes": (bytes(range(256)), "not valid"),
    "nested": (b"[" * 10**5 + b"\n", "not valid"),
    "open string": (b'{"do": "\\\n', "not valid"),
    "nan": (b'{"draw": NaN}\n', "not valid"),
    "endless": (b" " * 2**23, "too long"),
    "twice": (b'{"kept": 1, "kept": 2}\n', "'kept' is given twice"),
    "list": (b"[]\n", "must be an object"),
    "short line": (encode(NEXT)[:-1], "ends within its first line"),
    "short tensor": (encode(NEXT, [torch.ones(4)])[:-1], "ends within a tensor"),
    "dtype": (b'{"tensors":[{"dtype":"text","shape":[1]}]}\n', "Unknown dtype 'text'"),
    "huge": (b'{"tensors":[{"dtype":"int8","shape":[65536,65536]}]}\n', "too large"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_stream_ends_the_runner_with_its_cause(talk, twin, name):
    data, message = BROKEN[name]
    status, (_, reply) = talk(twin("idefics3"), data)
    assert status == 1
    assert message in reply["error"]
