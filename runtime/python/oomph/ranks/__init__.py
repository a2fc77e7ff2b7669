"""Lets a process be one rank of a simulated world, of which not all ranks need to run.

NCCL's calls do nothing here, so PyTorch allocates for each collective as usual and never waits.
The few values that steer a program pass between the running ranks through torchrun's own store.

| Module | Its job |
| --- | --- |
| `world` | Knows this rank's place, and which ranks run. |
| `choice` | Chooses the ranks that have to run. |
| `exchange` | Hands values to the other running ranks, and stands in for the rest. |
| `backends` | Keeps NCCL and gloo from waiting for ranks that do not run. |
| `collectives`, `objects` | Give the results of collectives their values. |
| `hooks` | Installs all of these after `import torch`. |
"""
