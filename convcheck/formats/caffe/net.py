"""A net and its layers, as the prototxt states them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from convcheck.errors import ConvcheckError
from convcheck.formats.caffe import schema


class UnknownField(NamedTuple):
    """A field that is not in `schema`: a fork's, or a slip."""

    blocks: tuple[str, ...]  # those that enclose it, from the layer or the net inwards
    name: str
    line: int
    nearest: str | None  # a known field of much the same name

    @property
    def in_filler(self) -> bool:
        """Whether it matters only where the filler is used."""
        return any(block.endswith("filler") for block in self.blocks)


@dataclass(frozen=True, eq=False)
class NetLayer:
    """One layer of a prototxt. Two layers may have the same name, so each equals only itself."""

    type: str
    proto: Any
    unknown_fields: tuple[UnknownField, ...] = ()

    @property
    def name(self) -> str:
        """For reports. A layer with no name goes by its first top."""
        return str(self.proto.name or next(iter(self.proto.top), ""))

    @property
    def kind(self) -> str:
        """The same for `InnerProduct` and the older `INNER_PRODUCT`."""
        return self.type.replace("_", "").lower()

    @property
    def is_data(self) -> bool:
        """Whether it feeds the net from outside."""
        return not self.proto.bottom and self.kind != "parameter"

    @property
    def uses_batch_statistics(self) -> bool:
        """Whether it is a BatchNorm that measures each batch, and adds that to its own blobs."""
        if self.kind != "batchnorm":
            return False
        settings = self.proto.batch_norm_param
        if settings.HasField("use_global_stats"):
            return not settings.use_global_stats
        return bool(self.proto.phase == schema.TRAIN)

    def error(self, reason: str) -> ConvcheckError:
        """A refusal that names this layer."""
        return ConvcheckError(f"layer '{self.name}' ({self.type}): {reason}")


class Net(NamedTuple):
    """The layers that run at test time, in order, and what the user should know about them."""

    layers: list[NetLayer]
    notes: tuple[str, ...]
