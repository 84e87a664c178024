"""`make chaos`: real workers under injected faults, judged by a ledger. docs/guarantees.md has the method."""
