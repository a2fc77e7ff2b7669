"""Uses each kind of collective, and prints what this rank has got as one line of JSON."""

import json
import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils.data import DistributedSampler

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl", device_id=torch.device("cuda", torch.cuda.current_device()))
rank = dist.get_rank()
size = dist.get_world_size()
got: dict[str, object] = {"rank": rank, "local_rank": torch.cuda.current_device()}


def own(dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.tensor([rank], dtype=dtype, device="cuda")


names = [f"run of {rank}" if rank == 0 else None]
dist.broadcast_object_list(names)
got["name"] = names[0]

# More bytes than a tensor on the card has values for, and than the store takes at once.
texts = [""] * size
dist.all_gather_object(texts, "x" * (9 << 20 if rank == 0 else rank))
got["lengths"] = [len(text) for text in texts]

shares = [None]
dist.scatter_object_list(shares, [10 * other for other in range(size)] if rank == 0 else None)
got["share"] = shares[0]

for name in ["SUM", "MAX", "AVG"]:
    value = own(torch.float32)
    dist.all_reduce(value, getattr(dist.ReduceOp, name))
    got[name] = value.item()

parts = [own() for _ in range(size)]
dist.all_gather(parts, own(), async_op=True).wait()
got["gathered"] = torch.cat(parts).tolist()

part = own()
dist.reduce_scatter_tensor(part, torch.arange(size, device="cuda"))
got["scattered"] = part.item()

exchanged = torch.empty(size, dtype=torch.int64, device="cuda")
dist.all_to_all_single(exchanged, 100 * rank + torch.arange(size, device="cuda"))
got["exchanged"] = exchanged.tolist()

message = own() + 7
if rank == 0:
    dist.send(message, 1)
elif rank == 1:
    dist.recv(message, 0)
got["message"] = message.item()

on_host = torch.tensor([rank])
gloo = dist.new_group(backend="gloo")
dist.all_reduce(on_host, dist.ReduceOp.MAX, gloo)
dist.monitored_barrier(gloo)
got["on_host"] = on_host.item()

mesh = init_device_mesh("cuda", (size // 2, 2), mesh_dim_names=("data", "tensor"))
pair = mesh.get_group("tensor")
settings = ["set" if rank % 2 == 0 else None]
dist.broadcast_object_list(settings, group=pair, group_src=0)
got["setting"] = settings[0]
whole = torch.arange(4, device="cuda")
got["whole"] = distribute_tensor(whole, mesh["tensor"], [Shard(0)]).full_tensor().tolist()

if rank == 0:
    with open("prepared.txt", "w") as file:
        file.write("ready")
dist.barrier()
with open("prepared.txt") as file:
    got["file"] = file.read()

got["samples"] = list(DistributedSampler(range(2 * size), shuffle=False))
os.write(1, f"got {json.dumps(got)}\n".encode())
dist.destroy_process_group()
