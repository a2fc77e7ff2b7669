"""Export models, and record the peak that PyTorch reaches when it trains each exported graph.

    python make_archives.py                    writes the small archives into exports/
    python make_archives.py FOLDER [NAME...]   writes published models, or those named, into FOLDER

It needs torch, torchvision, transformers and the counter in ../shared/reference, but no GPU. Each
folder gets a `peaks.json` of requested bytes in the second step, with foreach Adam.
"""

import io
import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from export_models import PUBLISHED, SMALL, Case
from export_operations import OPERATIONS
from torch.utils._pytree import tree_leaves

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[2] / "shared/reference"))
import make_exports as reference  # noqa: E402
import tracker  # noqa: E402

efficient_attention = tracker._attention


def attention(q: Any, k: Any, v: Any, attn_mask: Any = None, *rest: Any, **options: Any) -> Any:
    """As on CUDA, where the kernel takes no mask of bool, and one for each head."""
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, q.new_zeros(()), -torch.inf)
        attn_mask = attn_mask.expand(*q.shape[:3], k.size(2))
    return efficient_attention(q, k, v, attn_mask, *rest, **options)


tracker._attention = attention


def export(case: Case) -> torch.export.ExportedProgram:
    with torch.device(case.device):
        model, inputs = case.build(), case.inputs(case.batch)
    axes = dict.fromkeys(range(1 + case.dynamic_length), torch.export.Dim.AUTO)
    shapes = dict.fromkeys(inputs, axes) if case.dynamic else None
    program = torch.export.export(model, (), inputs, dynamic_shapes=shapes)
    return program.run_decompositions() if case.decompose else program


def loss_of(outputs: list[torch.Tensor], labels: torch.Tensor | None) -> torch.Tensor:
    """The model's own loss, or else cross entropy over the last axis of its first output."""
    if labels is None:
        return next(output for output in outputs if output.dim() == 0)
    return F.cross_entropy(outputs[0].flatten(0, -2), labels)


def graph_peak(case: Case, program: torch.export.ExportedProgram) -> int:
    graph = program.module()
    counter = tracker.ShapeCounter() if case.device == "meta" else tracker.AllocatorCounter()
    with tracker.cuda_like_kernels():
        with torch.device(case.device):
            outputs = tree_leaves(graph(**case.inputs(case.batch)))
        has_loss = any(output.dim() == 0 for output in outputs)
        with counter:
            with torch.device(case.device):
                model, inputs = case.build(), case.inputs(case.batch)
                rows = outputs[0].shape[:-1].numel()
                labels = None if has_loss else torch.zeros(rows, dtype=torch.int64)
            optimizer = torch.optim.Adam(model.parameters(), foreach=True)
            state = dict(model.named_parameters(remove_duplicate=False))
            state |= dict(model.named_buffers(remove_duplicate=False))
            for step in ("step1", "step2"):
                optimizer.zero_grad()
                output = torch.func.functional_call(graph, state, (), inputs)
                loss = loss_of(tree_leaves(output), labels)
                del output
                loss.backward()
                optimizer.step()
                counter.mark(step)
    return int(tracker.peak_of(counter.marks, "step2"))


def without_traces(value: Any) -> Any:
    """Stack traces hold the paths of the machine that exported."""
    if isinstance(value, dict):
        dropped = ("stack_trace", "from_node", "guards_code")
        return {key: without_traces(item) for key, item in value.items() if key not in dropped}
    return [without_traces(item) for item in value] if isinstance(value, list) else value


def save_small(program: torch.export.ExportedProgram, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    whole = io.BytesIO()
    torch.export.save(program, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if name.endswith(".json"):
                text = json.dumps(without_traces(json.loads(source.read(name))))
                target.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)


def main(folder: str | None = None, *names: str) -> None:
    target = Path(folder) if folder else HERE / "exports"
    target.mkdir(parents=True, exist_ok=True)
    record = target / "peaks.json"
    peaks = json.loads(record.read_text()) if names and record.exists() else {}
    for name in names or (PUBLISHED if folder else SMALL | OPERATIONS):
        case = (SMALL | OPERATIONS | PUBLISHED)[name]
        program = export(case)
        if folder:
            torch.export.save(program, target / f"{name}.pt2")
        else:
            save_small(program, target / f"{name}.pt2")
        peaks[name] = graph_peak(case, program)
        print(f"{name}: {peaks[name]:,}", flush=True)
        record.write_text(json.dumps(peaks, indent=1) + "\n")
    for job in () if folder else reference.EXPORTS:
        save_small(reference.export(job), target / "reference" / f"{job.model.name}.pt2")


if __name__ == "__main__":
    main(*sys.argv[1:])
