"""The pipeline that makes one node: proposer, tournament, report and review."""
