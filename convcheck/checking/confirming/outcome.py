"""What confirmation gives, apart from the code that a static check need not import."""

from collections.abc import Sequence
from typing import NamedTuple

from convcheck.checking.judgement import Judgement
from convcheck.results.check import Drift, Finding


class Confirmed(NamedTuple):
    """A model's findings, once its runs have measured them."""

    judgement: Judgement  # a run may have shown sizes that changed it
    findings: Sequence[Finding]
    drift: Sequence[Drift] = ()
    notes: Sequence[str] = ()
