"""Long sweeps take a sample of their cases, or all of them with CONVCHECK_SWEEPS=all."""

import os

SETTING = os.environ.get("CONVCHECK_SWEEPS", "")
if SETTING not in ("", "all"):  # a typing error must not quietly drop cases
    raise ValueError(f"CONVCHECK_SWEEPS is {SETTING!r}: set it to 'all', or leave it unset")
EVERY_CASE = SETTING == "all"


def sample(cases, one_in, start=0):
    """Evenly spaced cases, and never none. Runs of one sweep cover more if their starts differ."""
    cases = list(cases)
    return cases if EVERY_CASE else cases[start::one_in] or cases[:1]
