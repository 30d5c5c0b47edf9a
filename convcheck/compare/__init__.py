"""The steps of `diff`: feed both models, pair their tensors, find where they part, prove why."""
