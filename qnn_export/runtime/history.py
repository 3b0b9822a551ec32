"""What an engine's cache holds, so that a request can keep the part that it starts with."""

from dataclasses import dataclass, field

import torch

from qnn_export.runtime.request import Picture, Request


@dataclass
class History:
    ids: list[int] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)

    def shared_with(self, request: Request) -> int:
        """How many first tokens are the same. The last is always run again, for its logits."""
        pairs = list(zip(self.ids, request.ids[:-1].tolist(), strict=False))
        count = next((n for n, (old, new) in enumerate(pairs) if old != new), len(pairs))
        # All pictures have the same token ids, so their pixels must be compared.
        for ours, theirs in ((self.pictures, request.pictures), (request.pictures, self.pictures)):
            for picture in ours:
                if not any(_same(picture, other) for other in theirs):
                    count = min(count, picture.first_token)
        return count


def _same(one: Picture, other: Picture) -> bool:
    places = [(each.method, each.first_token, each.tokens) for each in (one, other)]
    return places[0] == places[1] and all(map(torch.equal, one.inputs, other.inputs, strict=True))
