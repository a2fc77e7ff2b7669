"""The file that starts a run with ranks: `torchrun.py RANKS RANKS_PER_NODE FOLDER STEPS KIND ...`.

It has PyTorch's torchrun start `start.py` for each rank that has to run.
"""

from __future__ import annotations

import os
import socket
import sys
from pathlib import Path

PROGRESS = "progress.jsonl"
# In older versions of PyTorch, only the store's former server can be given its socket.
LIBUV_TAKES_A_SOCKET = "2.9"
SETTINGS = {
    # torchrun sets this too, with a long warning.
    "OMP_NUM_THREADS": "1",
    # These threads would look for ranks that have ended, or that never ran.
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    # Beyond so many ranks, NCCL is started in a way that needs all of them.
    "TORCH_NCCL_RANKS_PER_ROOT": str(1 << 20),
    "TORCH_DIST_INIT_BARRIER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}


def main(size: str, ranks_per_node: str, *command: str) -> None:
    """`command` has the arguments of `start.py`."""
    from oomph.launch import events
    from oomph.ranks import choice
    from oomph.ranks.world import LOOPBACK, World

    folder, _steps, kind, program, *_ = command
    script = program.replace(".", os.sep) + ".py" if kind == "module" else program
    try:
        running, ordinary = choice.choose(int(size), Path(script))
    except ValueError as error:
        events.note("refused", problem=events.printable(str(error)))
        return
    events.note("world", running=running, ordinary=ordinary)
    os.environ.update(SETTINGS)
    # The line of progress follows the first rank.
    os.symlink(os.path.join("rank-0", PROGRESS), os.path.join(folder, PROGRESS))

    import torch
    from torch.distributed import TCPStore, run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    # By itself the store would listen on every interface. torchrun shares the one that is there.
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = TCPStore(
        LOOPBACK,
        port,
        is_master=True,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
        use_libuv=torch.__version__ >= LIBUV_TAKES_A_SOCKET,
    )
    World(int(size), int(ranks_per_node), running, ordinary, store.port, folder).announce()

    address = [f"--master-addr={LOOPBACK}", f"--master-port={port}", f"--local-addr={LOOPBACK}"]
    processes = ["--nnodes=1", f"--nproc-per-node={len(running)}", "--max-restarts=0"]
    options = run.parse_args([*address, *processes, "--no-python", sys.executable])
    # The parser would take some of the program's options for abbreviations of its own.
    options.training_script_args = [str(Path(__file__).with_name("start.py")), *command]
    try:
        run.run(options)
    except ChildFailedError as error:
        place, failure = error.get_first_failure()
        events.note("died", rank=running[place], exit_code=failure.exitcode)


if __name__ == "__main__":
    # The modules beside this file must not hide any of Python's.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    main(*sys.argv[1:])
    os._exit(0)
