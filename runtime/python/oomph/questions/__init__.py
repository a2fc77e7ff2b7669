"""Asks the program `oomph` about this very process, which goes on running.

Each module uses only those listed after it.

- `leaks` repeats a step until the program has a verdict.
- `session` keeps the record, and writes the evidence for a question.
- `program` finds the program and gets its answer. `src/questions` is the other end.
"""
