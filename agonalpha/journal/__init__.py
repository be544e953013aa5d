"""The journal: records each costly or unrepeatable step of a node, so that a resumed run repeats none."""
