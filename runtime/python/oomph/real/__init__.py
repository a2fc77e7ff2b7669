"""Watches a program that runs for real. It is never cut short, and nothing may stop it.

The record is the one of a simulated run, but no kernel is wrapped, and it is written as the run
goes on. So it is there when the system kills the process, and no signal needs a handler.

| Module | Its job |
| --- | --- |
| `probe` | Keeps a bounded record of one process in a folder. |
| `program` | Adds the program's loops, its rank and its end to that. |
| `process` | Starts it in every Python process of `oomph python`. |
| `place` | Finds a process's rank, and its folder. |
| `workers` | Follows the memory of a loader's worker. |
| `sentinel` | Asks for a look when the host fills up outside any loop. |
| `notebook` | The script that runs a notebook. |
"""
