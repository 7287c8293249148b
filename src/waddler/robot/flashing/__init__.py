"""The steps of `flash`: preconditions, storage, history, loading and posture."""
