"""The halving tournament that turns a proposer's candidates into one winner."""
