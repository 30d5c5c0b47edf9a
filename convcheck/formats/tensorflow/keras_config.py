"""Reads the configuration in a Keras file, and brings one from Keras 2 up to date."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from convcheck.errors import ConvcheckError

_CODE_LAYERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}
_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")  # stored weights override them

# Settings that Keras 3 no longer takes: the classes, the key, and the values that change nothing.
_LEFTOVERS: list[tuple[str, str, tuple[object, ...]]] = [
    (r"(Depthwise|Separable)Conv\dD|Conv\dDTranspose", "groups", (1,)),
    (r"RNN|SimpleRNN|LSTM|GRU|ConvLSTM\dD", "time_major", (False,)),
    (r"(SimpleRNN|LSTM|GRU)(Cell)?", "implementation", (0, 1, 2)),  # the order of the same sums
    (r"BatchNormalization", "fused", (None, False, True)),
    (r"BatchNormalization", "renorm", (False,)),
    (r"BatchNormalization", "virtual_batch_size", (None,)),
    (r"BatchNormalization", "adjustment", (None,)),
    (r"InputLayer", "ragged", (False,)),
]


def objects(config: object) -> Iterator[dict[str, Any]]:
    """Every object that a Keras configuration would have built."""
    if isinstance(config, dict) and isinstance(config.get("class_name"), str):
        yield config
    if isinstance(config, dict | list):
        for item in config.values() if isinstance(config, dict) else config:
            yield from objects(item)


def _settings(config: object) -> list[tuple[str, dict[str, Any]]]:
    """Each object's class and arguments."""
    built = (each for each in objects(config) if isinstance(each.get("config"), dict))
    return [(each["class_name"], each["config"]) for each in built]


def layer_names(config: object) -> frozenset[str]:
    return frozenset(str(each["name"]) for _, each in _settings(config) if "name" in each)


def refuse_stored_code(config: object) -> None:
    if any(each["class_name"] in _CODE_LAYERS for each in objects(config)):
        raise ConvcheckError(
            "it has a Lambda layer or other stored code, which convcheck never runs"
        )


def for_keras_3(config: object, written_by: str) -> Any:
    """A copy that Keras 3 can load, and that gives the same numbers. `written_by` is a version."""
    names = layer_names(config)
    renamed = {name: name.replace("/", ".") for name in names if "/" in name}
    if len({renamed.get(name, name) for name in names}) < len(names):
        renamed = {}  # two would clash, so Keras is left to refuse the slashes
    updated = _with_names(config, renamed)
    for class_name, settings in _settings(updated):
        activations = (settings.get("activation"), settings.get("recurrent_activation"))
        if written_by.startswith(("1.", "2.")) and "hard_sigmoid" in activations:
            raise ConvcheckError(
                f"layer '{settings.get('name')}' has Keras 2's hard_sigmoid, which Keras 3 computes"
                " with another slope; export a SavedModel from Keras 2, and compare that"
            )
        for key in [key for key in settings if key.endswith(_TRAINING_ONLY)]:
            del settings[key]
        for classes, key, harmless in _LEFTOVERS:
            if re.fullmatch(classes, class_name) and key in settings and settings[key] in harmless:
                del settings[key]
    return updated


def _with_names(config: object, renamed: Mapping[str, str]) -> Any:
    """A deep copy with layers renamed, wherever they are mentioned."""
    if isinstance(config, dict):
        return {key: _with_names(value, renamed) for key, value in config.items()}
    if isinstance(config, list):
        return [_with_names(item, renamed) for item in config]
    return renamed.get(config, config) if isinstance(config, str) else config
