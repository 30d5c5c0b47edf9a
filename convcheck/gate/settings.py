"""How one model is to be checked, whether flags or a configuration file say so."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from convcheck.errors import unknown
from convcheck.input_shapes import AskedShapes
from convcheck.results.check import Finding, ModelResult, Severity
from convcheck.rules import RULES


@dataclass(frozen=True)
class Ignore:
    """A rule that the user has turned off, for some layers or for all."""

    rule: str
    layer: str = "*"  # a glob, for the name of the layer or of its output
    reason: str = ""
    origin: str = "--ignore"  # where the user wrote it

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise unknown("rule", self.rule, RULES)

    @classmethod
    def parse(cls, text: str, origin: str = "--ignore") -> Ignore:
        """From RULE or RULE:LAYER."""
        rule, _, layer = text.partition(":")
        return cls(rule=rule, layer=layer or "*", origin=origin)

    def covers(self, finding: Finding) -> bool:
        """Whether this ignores the finding."""
        names = (finding.layer, finding.output)
        return finding.rule == self.rule and (
            self.layer in names or any(fnmatchcase(name, self.layer) for name in names)
        )


@dataclass(frozen=True)
class Settings:
    """The user's choices for a model. None leaves one to the settings that these are laid over."""

    targets: tuple[str, ...] | None = None
    static: bool | None = None
    fail_on: Severity | None = None
    baseline: Path | None = None
    input_shapes: AskedShapes = field(default_factory=dict)
    ignore: tuple[Ignore, ...] = ()

    def over(self, base: Settings) -> Settings:
        """These settings, with `base` for what they leave open. Ignores add up."""
        return Settings(
            targets=base.targets if self.targets is None else self.targets,
            static=base.static if self.static is None else self.static,
            fail_on=base.fail_on if self.fail_on is None else self.fail_on,
            baseline=base.baseline if self.baseline is None else self.baseline,
            input_shapes=_shapes_over(self.input_shapes, base.input_shapes),
            ignore=base.ignore + self.ignore,
        )

    def applied_to(self, result: ModelResult) -> ModelResult:
        """With the ignored findings set aside, and the severity that fails it."""
        kept, ignored = [], []
        for finding in result.findings:
            if covering := [ignore for ignore in self.ignore if ignore.covers(finding)]:
                ignored.append(replace(finding, ignored_because=covering[-1].reason or None))
            else:
                kept.append(finding)
        return replace(
            result, findings=tuple(kept), ignored=tuple(ignored), fail_on=self.fail_on or "error"
        )


def _shapes_over(shapes: AskedShapes, base: AskedShapes) -> AskedShapes:
    """A shape for the only input, named "", and one for that input by name cannot both stand."""
    if shapes and ("" in shapes or "" in base):
        return shapes
    return base | shapes
