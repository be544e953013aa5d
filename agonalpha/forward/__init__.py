"""The forward loop: it lives through a market's days one at a time, from a run. docs/forward.md gives the method.

At each close the `loop` may go on `mining`, has a `strategy` admit, screen and propose, and hands the proposal to the
`account`. Each day goes into the `ledger`, which the `journal` stores and the `audit` checks. One loop serves three
uses: the `report` of a walk through history, tomorrow's `positions`, and `stress` on worldlines. The first and the last
share a `summary`, and are `saved` for the dashboard.
"""
