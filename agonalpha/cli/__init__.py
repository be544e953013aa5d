"""The command line. Each module holds a few commands, and imports what they need only when they run."""
