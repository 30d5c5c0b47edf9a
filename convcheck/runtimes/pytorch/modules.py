"""An nn.Module, which runs as it is written, control flow included. Only a copy ever runs."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from convcheck.errors import ConvcheckError, first_line
from convcheck.runtimes.pytorch.library import pytree, torch, type_name
from convcheck.runtimes.pytorch.program import Enter


class ModuleProgram:
    """A private copy of a module, on the CPU, in the mode that it was left in."""

    def __init__(self, module: Any) -> None:
        self._module = _copy(getattr(module, "_orig_mod", module))  # from under torch.compile
        self._buffers = [(x, x.clone()) for x in self._module.buffers()]
        self.types = {type_name(x.dtype) for x in self._module.parameters()}
        floats = (x.dtype for x in self._module.parameters() if x.is_floating_point())
        self.float_type = type_name(next(floats, torch.float32))
        self.training = [path for path, each in self._module.named_modules() if each.training]
        if isinstance(self._module, torch.fx.GraphModule):  # its flags no longer mean anything
            self.training = []
        self.by_position: Sequence[str] = ()  # the feeds that are passed so, and not by name

    def parameters(self) -> list[inspect.Parameter]:
        """Those of `forward`, as far as Python can tell."""
        try:
            return list(inspect.signature(self._module.forward).parameters.values())
        except ValueError:  # TorchScript's
            return []

    def run(self, feeds: Mapping[str, Any], enter: Enter) -> object:
        paths = {id(each): path for path, each in self._module.named_modules()}
        stack = [""]

        def before(module: Any, *_: object) -> None:
            stack.append(paths.get(id(module), stack[-1]))
            enter(stack[-1])

        def after(*_: object) -> None:
            stack.pop()
            enter(stack[-1])

        with torch.utils._python_dispatch._disable_current_modes():
            for buffer, first in self._buffers:  # so that no run sees what an earlier one left
                buffer.copy_(first)
        named = {name: x for name, x in feeds.items() if name not in self.by_position}
        hooks = torch.nn.modules.module
        with (
            hooks.register_module_forward_pre_hook(before),
            hooks.register_module_forward_hook(after, always_call=True),
        ):
            return self._module(*(feeds[name] for name in self.by_position), **named)


def _copy(module: Any) -> Any:
    # deepcopy refuses a tensor with a history, such as the one that weight_norm leaves.
    held = pytree.tree_leaves([vars(each) for each in module.modules()])
    computed = (x for x in held if isinstance(x, torch.Tensor) and not x.is_leaf)
    try:
        return copy.deepcopy(module, {id(x): x.detach().clone() for x in computed}).cpu()
    except Exception as error:
        raise ConvcheckError(
            f"it cannot be copied, and only a copy is run ({first_line(error)}); pass"
            " torch.export.export(model, example_inputs) instead"
        ) from error
