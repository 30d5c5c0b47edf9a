"""The steps of `fix`: edit the flagged layers, prove the result, and save it."""
