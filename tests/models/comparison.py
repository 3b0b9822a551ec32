"""How far a bundle's logits are from those of transformers."""

import functools

from checkpoints import inputs_of, kl, reference

from qnn_export.runtime.request import prepare, prepare_picture

LIMIT = 0.01  # mean KL with w8a16, with or without pictures
_reference = functools.cache(reference)


class Case:
    """One prompt, with transformers' logits for it."""

    def __init__(self, folder, family, pictures, repeats=4):
        self.model, processor = _reference(folder)
        self.inputs = inputs_of(family, processor, pictures, repeats)
        self.wanted = self.model(**self.inputs).logits

    def kl(self, logits):
        """On the text after the last picture, or on the pictures' own tokens if that is worse."""
        wanted, logits = self.wanted[0], logits.reshape(self.wanted[0].shape)
        image = getattr(self.model.config, "image_token_id", -1)
        slots = (self.inputs["input_ids"][0] == image).nonzero()[:, 0]
        spans = [slice(int(slots[-1]) + 1, None), slots] if len(slots) else [slice(None)]
        return max(kl(wanted[span], logits[span]) for span in spans)

    def request(self, model):
        return prepare(model.prompter.prompt(self.inputs), model.manifest)

    def request_with_odd_padding(self, model):
        """Padding repeats the picture, which hides a wrong mask. Here it is the negative."""
        prompt, largest = model.prompter.prompt(self.inputs), max(model.manifest.buckets, default=0)
        request = prepare(prompt, model.manifest)
        for n, (first, tile) in enumerate(prompt.tiles):
            picture = request.pictures[n] = prepare_picture(tile, model.manifest, first, largest)
            names = [port.name for port in model.manifest.methods[picture.method].inputs]
            picture.inputs[names.index("patches")].view(largest, -1)[tile.patches :].neg_()
        return request
