"""The float model that a bundle came from, as transformers runs it."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from qnn_export.bundle.folder import PROCESSOR, Bundle
from qnn_export.errors import ExportError
from qnn_export.models import load_family
from qnn_export.models.checkpoint import Checkpoint
from qnn_export.models.source import find_source


class Reference:
    """Finds the checkpoint, and makes sure that it is the one exported. Loads nothing yet."""

    def __init__(self, bundle: Bundle, source: str | None = None) -> None:
        self.bundle, manifest = bundle, bundle.manifest
        name = source or manifest.model
        if not source and Path(name).is_absolute() and not Path(name).is_dir():
            raise ExportError(
                f"The float model is no longer in {name}. Give its new place with --source."
            )
        revision = manifest.revision if name == manifest.model else None
        self.checkpoint = Checkpoint(find_source(name, revision).with_weights())
        if self.checkpoint.digest() != manifest.weights_sha256:
            raise ExportError(
                f"The weights in {name} are not those that this bundle was exported from. Give"
                " the original with --source, or export again."
            )

    @contextlib.contextmanager
    def loaded(self, tower_only: bool = False) -> Iterator[FloatModel]:
        """The weights are freed at the end, to make room for the bundle's."""
        # The bundle's copy of the configuration is the one that was exported.
        family = load_family(self.bundle.folder / PROCESSOR)
        if tower_only:
            family.text.num_hidden_layers = 0
        kind = "AutoModelForImageTextToText" if family.tower else "AutoModelForCausalLM"
        transformers.logging.disable_progress_bar()
        loader, folder = getattr(transformers, kind), self.checkpoint.folder
        options = {"dtype": torch.float32, "use_safetensors": True, "trust_remote_code": False}
        model = FloatModel(loader.from_pretrained(folder, config=family.config, **options))
        try:
            with torch.no_grad():
                yield model
        finally:
            del model.module
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)


class FloatModel:
    def __init__(self, module: Any) -> None:
        self.module = module.eval().requires_grad_(False)
        # A checkpoint's own settings may sample or penalize repeats, which the bundle does not.
        module.generation_config = transformers.GenerationConfig()

    def hidden(self, ids: torch.Tensor) -> torch.Tensor:
        """[tokens, width]: what the head reads."""
        return self.module.base_model(input_ids=ids[None], use_cache=False).last_hidden_state[0]

    def head(self) -> torch.Tensor:
        """[vocabulary, width], apart from the model, so that it can outlive it."""
        return self.module.get_output_embeddings().weight.clone()

    def generate(
        self, inputs: Mapping[str, Any], limit: int, stop_tokens: list[int], vocabulary: int
    ) -> list[int]:
        """Greedy, among the first `vocabulary` tokens. The stop token is not given."""
        unused = list(range(vocabulary, self.module.config.get_text_config().vocab_size))
        settings = transformers.GenerationConfig(
            max_new_tokens=limit,
            do_sample=False,
            eos_token_id=stop_tokens or None,
            pad_token_id=0,
            suppress_tokens=unused or None,
        )
        ids = self.module.generate(**inputs, generation_config=settings)[0]
        new = ids[inputs["input_ids"].shape[1] :].tolist()
        return [token for token in new if token not in stop_tokens]

    def see(self, inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """One picture's features, with no padding, by the decoder input that they fill."""
        names = ("pixel_values", "image_grid_thw", "pixel_attention_mask")
        given = {name: inputs[name] for name in names if name in inputs}
        result = self.module.base_model.get_image_features(**given, return_dict=True)
        deep = getattr(result, "deepstack_features", None) or ()
        features = {"x": result.pooler_output} | {f"deep.{n}": rows for n, rows in enumerate(deep)}
        return {
            wire: rows if isinstance(rows, torch.Tensor) else torch.cat(list(rows))
            for wire, rows in features.items()
        }
