"""The CUDA back end with no GPU: real NVRTC, and a stand-in driver that runs the real kernels."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import nvidia
import pytest
from harness import PATIENCE, ROOT, TARGET, oomph, running_kernel

STAND_IN = TARGET / "stand-in"
CHECK = TARGET / "gpu-check"
WITHOUT_CUDNN = {"OOMPH_CUDA_LIBRARY_PATH": str(STAND_IN)}
AMPERE = {"STAND_IN_ARCHITECTURE": "80"}


def run(*command, **env):
    """Runs a command in the repository, with its two outputs joined."""
    return subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=2 * PATIENCE,
    )


def succeed(*command, **env):
    """The output of a command that has to succeed."""
    done = run(*command, **env)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def machine():
    """The environment of a machine with two stand-in GPUs."""
    assert shutil.which("g++"), "the stand-in driver needs g++ 12 or later"
    succeed("tests/stand_in/build", STAND_IN, nvidia.__path__[0])
    # The cache does not know when the stand-in has changed.
    shutil.rmtree(Path(os.environ["OOMPH_CACHE_DIR"]) / "kernels", ignore_errors=True)
    return {
        "LD_LIBRARY_PATH": str(STAND_IN),
        "OOMPH_CUDA_LIBRARY_PATH": f"{STAND_IN}:{STAND_IN}/cudnn",
        "CUDA_VISIBLE_DEVICES": "0,1",
    }


@pytest.fixture(scope="module")
def runtime_tests(machine):
    """Runs the runtime's own tests on the stand-in."""
    succeed("tests/gpu/build", CHECK, "dev")
    program = [CHECK / "tests", "--include-ignored", "--test-threads=1"]
    on_cuda = machine | {"OOMPH_TEST_DEVICE": "cuda"}
    return lambda *names, **env: run(*program, *names, **on_cuda | env)


def test_real_nvrtc_compiles_every_kernel_for_each_generation_with_no_spill():
    cargo_test = ["cargo", "test", "--locked", "--workspace", "--lib"]
    output = succeed(*cargo_test, "cuda::generations", "--", "--ignored", VIRTUAL_ENV=sys.prefix)
    assert "3 passed" in output


def test_the_gpu_check_runs_all_tests_and_reports_what_it_ran_on(runtime_tests, machine, tmp_path):
    # Real tools would look for a real GPU.
    for tool in ["compute-sanitizer", "python3"]:
        (tmp_path / tool).write_text("#!/bin/sh\necho 'Device not supported'; exit 1")
        (tmp_path / tool).chmod(0o755)
    env = machine | {"CHECK_SIZE": "tiny", "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    done = run(CHECK / "check", tmp_path / "report.md", **env)
    report = (tmp_path / "report.md").read_text()
    assert done.returncode == 0, report
    assert "Card: stand-in for a GPU" in report and " 0 failed; 0 ignored" in report
    assert "gradients::products ... ok" in report and "| PyTorch | SKIPPED" in report

    without_gpu = run(CHECK / "check", tmp_path / "report.md", **env, STAND_IN_GPUS="0")
    assert without_gpu.returncode == 1


def test_all_tests_pass_with_exact_allocations_and_threads_in_reverse(runtime_tests):
    done = runtime_tests(
        OOMPH_TEST_ALLOCATOR="backend:none", STAND_IN_REVERSED="1", **WITHOUT_CUDNN
    )
    assert done.returncode == 0 and " 0 ignored" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("edit", "caught"),
    [
        ("s/position >= args.loops/position > args.loops/", "draw_f64 made an invalid write"),
        (
            "/^static_assert/d; s/^struct RandomArguments {/& u64 extra;/",
            "draw_f64 takes 320 bytes of arguments, and got 312",
        ),
        ("s/^struct RandomArguments {/& u64 extra;/", "Rust has another size"),
        ("/^FORMULA(Lerp,/d", "formula_of_Lerp"),
        ("/case Activation::Hardswish/d", "Hardswish. not handled in switch"),
    ],
    ids=["overrun", "launch", "struct", "function", "variant"],
)
def test_a_planted_fault_is_caught(runtime_tests, tmp_path, edit, caught):
    env = {"OOMPH_CACHE_DIR": str(tmp_path), "OOMPH_TEST_ALLOCATOR": "backend:none"}
    done = runtime_tests("values::random_numbers", STAND_IN_EDIT=edit, **env)
    assert done.returncode != 0 and re.search(caught, done.stdout), done.stdout
    if "invalid write" in caught:
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in done.stdout and "restart is needed" in done.stdout


@pytest.mark.parametrize(
    ("tests", "env"),
    [
        (["attention_tiles", "decoders::half_precision"], {}),
        (["attention_tiles::causal", "attention_tiles::inputs"], {"STAND_IN_REVERSED": "1"}),
    ],
    ids=["forward", "reversed"],
)
def test_attention_agrees_with_the_cpu_on_the_tensor_cores(runtime_tests, tests, env):
    done = runtime_tests(*tests, **AMPERE | env, OOMPH_TEST_ALLOCATOR="backend:none")
    assert done.returncode == 0 and "attention_tiles::causal" in done.stdout, done.stdout
    assert "SKIPPED" not in done.stdout and "slower kernels" not in done.stdout, done.stdout


@pytest.fixture
def planted_in_tiles(runtime_tests, tmp_path):
    """Runs a test of attention, with a fault in the tiles for `bf16`."""
    # All other kernels come from the cache.
    assert runtime_tests("values::random_numbers", **AMPERE).returncode == 0
    kernels = Path(os.environ["OOMPH_CACHE_DIR"]) / "kernels"
    shutil.copytree(kernels, tmp_path / "kernels", ignore=shutil.ignore_patterns("attend_bf16-*"))
    return lambda edit, **env: runtime_tests(
        "attention_tiles::dropout",
        **AMPERE | env,
        STAND_IN_EDIT=edit,
        OOMPH_CACHE_DIR=str(tmp_path),
    )


def test_tiles_that_fail_their_trial_give_way_to_the_plain_kernels(planted_in_tiles):
    done = planted_in_tiles("s/return pack_bf16(lower, upper)/return pack_bf16(upper, lower)/")
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("in bf16 with heads up to 64 wide uses slower kernels") == 1
    assert "in f16" not in done.stdout


def test_a_variable_keeps_to_the_plain_kernels(planted_in_tiles):
    # Only some lanes of a warp get to this shuffle, which is a fatal error.
    edit = "s/float total = warp_sum/& (0.0f) + (lane() ? 0 : shuffle(0, 1)) + warp_sum/"
    assert "lanes of one warp at different instructions" in planted_in_tiles(edit).stdout
    assert planted_in_tiles(edit, OOMPH_CUDA_ATTENTION="plain").returncode == 0
    assert "`plain` or `tiles`" in planted_in_tiles(edit, OOMPH_CUDA_ATTENTION="flash").stdout


def test_a_driver_that_cannot_map_pages_is_not_called_full(runtime_tests):
    done = runtime_tests("every_policy", STAND_IN_VIRTUAL_MEMORY="0")
    assert "CUDA_ERROR_NOT_SUPPORTED" in done.stdout and "out of memory" not in done.stdout


class Examination(NamedTuple):
    exit_code: int
    checks: dict[str, dict[str, Any]]
    """Each check of the report, by its name."""


def doctor(**env):
    done = oomph("doctor", "--json", **env)
    checks = json.loads(done.stdout)["checks"]
    return Examination(done.returncode, {check["name"]: check for check in checks})


def test_doctor_finds_a_machine_in_order_and_keeps_its_compiled_kernels(machine):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    code, checks = doctor(**machine, PATH=path)
    checks.pop("rust-src", None)  # Only a machine without it lists it.
    libraries = ["NVRTC", "cuBLAS", "cuDNN"]
    assert list(checks) == ["Rust", "Jupyter", "driver", *libraries, "cuda:0", "cuda:1"]
    assert code == 0 and all(check["ok"] for check in checks.values()), checks

    # With a whole cache, a compiler that always fails is never asked.
    broken_compiler = {"STAND_IN_EDIT": "1i#error compiled again"}
    assert doctor(**machine, **broken_compiler).exit_code == 0

    # An image that was cut short is not used.
    cached = next((Path(os.environ["OOMPH_CACHE_DIR"]) / "kernels").glob("fill-*"))
    cached.write_bytes(cached.read_bytes()[:1000])
    assert "compiled again" in doctor(**machine, **broken_compiler).checks["cuda:0"]["detail"]


@pytest.mark.parametrize(
    ("change", "part", "cause"),
    [
        ({"STAND_IN_GPUS": "0"}, "GPU", "sees no GPU"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "GPU", 'CUDA_VISIBLE_DEVICES is set to ""'),
        ({"STAND_IN_DRIVER": "11040"}, "driver", "too old: it supports CUDA 11.4"),
        ({"STAND_IN_ARCHITECTURE": "37"}, "cuda:0", "needs 6.0 or later"),
        ({"STAND_IN_OTHERS_MIB": "500"}, "cuda:0", "too full to start on"),
        ({"OOMPH_CUDA_LIBRARY_PATH": "/nowhere"}, "NVRTC", "pip install nvidia-cuda-nvrtc-cu12"),
        ({"OOMPH_CUDA_LIBRARY_PATH": "/nowhere"}, "cuBLAS", "No usable cuBLAS"),
        ({"PATH": ""}, "Jupyter", "pip install jupyterlab"),
        ({"PATH": ""}, "Rust", "rustup.rs"),
    ],
)
def test_doctor_names_what_is_wrong(machine, change, part, cause):
    check = doctor(**machine | change).checks[part]
    assert not check["ok"] and cause in check["detail"], check


def test_no_driver_is_named_and_is_no_failure():
    code, checks = doctor()
    if checks["driver"]["ok"]:
        pytest.skip("this machine has a driver")
    assert code == 0 and "no NVIDIA driver" in checks["driver"]["detail"]
    assert "no NVIDIA driver" in oomph(script=":device cuda").stderr


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("CUDA_HOME", "lib64"),
        ("CONDA_PREFIX", "lib"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cublas/lib"),
        ("PYTHONPATH", "nvidia/cu12/lib"),
    ],
)
def test_libraries_are_found_where_users_have_them(machine, tmp_path, variable, folder):
    (tmp_path / folder).mkdir(parents=True)
    shutil.copy(STAND_IN / "libcublas.so.12", tmp_path / folder)
    found = doctor(**{variable: str(tmp_path)}).checks["cuBLAS"]["detail"]
    if variable == "PYTHONPATH" and doctor().checks["cuBLAS"]["ok"]:
        pytest.skip("this machine has a cuBLAS that is found first")
    assert str(tmp_path / folder) in found


@pytest.mark.parametrize(("architecture", "is_usable"), [("70", False), ("90", True)])
def test_version_13_is_only_taken_for_a_card_that_it_knows(
    machine, tmp_path, architecture, is_usable
):
    shutil.copy(STAND_IN / "libnvrtc.so.12", tmp_path / "libnvrtc.so.13")
    env = {"STAND_IN_DRIVER": "13000", "STAND_IN_ARCHITECTURE": architecture}
    check = doctor(**machine | env | {"OOMPH_CUDA_LIBRARY_PATH": str(tmp_path)}).checks["NVRTC"]
    assert check["ok"] == is_usable and (is_usable or "too new" in check["detail"])


def test_a_notebook_starts_on_the_gpu_and_survives_its_errors(machine):
    with running_kernel(**machine) as kernel:
        assert "cuda:0 (stand-in for a GPU)" in kernel.run(":device").shown()

        kernel.run("let kept = Tensor::ones([1 << 18]);")
        summary = kernel.json(":memory_summary --json")
        parts = ["reserved_bytes.all.current", "outside_allocator_bytes", "free_bytes"]
        assert sum(summary[part] for part in parts) == summary["capacity_bytes"]
        assert "about what `nvidia-smi` shows" in kernel.run(":memory_summary").shown()

        assert "CUDA out of memory" in kernel.fail("Tensor::zeros([1 << 28])", "OutOfMemory")
        unread = "1;\nlet rows = Tensor::full([1], 9).embedding(&kept.view([2, -1]));\n2;"
        assert "line 2" in kernel.fail(unread, "InvalidIndex")

        assert "sees 2 GPUs" in kernel.fail(":device cuda:2", "Device")
        kernel.run(":device cuda:1 64MiB")
        assert "cuda:0 and cuda:1 64MiB" in kernel.fail("&kept + Tensor::ones([1])", "Device")
        assert kernel.run("kept.to(&Device::current()).sum().item()").shown() == "262144.0"


def test_a_fatal_error_asks_for_a_restart_which_mends_it(machine, tmp_path):
    # The broken kernels need a cache of their own, which borrows the runtime that is built.
    cache = Path(os.environ["OOMPH_CACHE_DIR"])
    for build in cache.glob("runtime-*"):
        (tmp_path / build.name).symlink_to(build)
    edit = r"s/args.out.set(places\[0\], value)/args.out.set(1ull << 36, value)/"
    with running_kernel(**machine, STAND_IN_EDIT=edit, OOMPH_CACHE_DIR=str(tmp_path)) as kernel:
        assert "`:restart`" in kernel.fail("Tensor::rand([1]);", "Device")
        assert "`:restart`" in kernel.fail("Tensor::ones([1 << 22]);", "Device")
        assert kernel.run("1 + 1").shown() == "2"
        assert kernel.run(":restart\nTensor::ones([3]).sum().item()").shown().endswith("3.0")


def test_a_gpu_that_cannot_be_used_gives_way_to_the_cpu_with_a_note(machine):
    done = oomph(script=":device", **machine | {"OOMPH_CUDA_LIBRARY_PATH": "/nowhere"})
    assert "go to cpu" in done.stdout and "No usable NVRTC" in done.stderr


def test_a_wide_access_that_is_misaligned_or_too_long_is_caught(runtime_tests, tmp_path):
    # All other kernels come from the cache.
    assert runtime_tests("values::random_numbers").returncode == 0
    kernels = Path(os.environ["OOMPH_CACHE_DIR"]) / "kernels"
    shutil.copytree(kernels, tmp_path / "kernels", ignore=shutil.ignore_patterns("map-*"))

    always_wide = r"s/is_long && wide.tensor./item_strides[tensor] == 1/"
    env = {"OOMPH_CACHE_DIR": str(tmp_path), "STAND_IN_EDIT": always_wide}
    assert "CUDA_ERROR_MISALIGNED_ADDRESS" in runtime_tests("a_sum_has_the_same", **env).stdout
    overrun = runtime_tests("softmax_takes_masked", OOMPH_TEST_ALLOCATOR="backend:none", **env)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in overrun.stdout and "of 16 bytes" in overrun.stdout


@pytest.mark.parametrize(
    ("env", "products", "convolutions"),
    [
        ({}, "false", "true"),
        (WITHOUT_CUDNN, "false", "true"),
        ({"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}, "true", "true"),
        ({"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1", "NVIDIA_TF32_OVERRIDE": "0"}, "false", "false"),
        ({"STAND_IN_ARCHITECTURE": "61"}, "false", "false"),
    ],
)
def test_tf32_starts_as_in_pytorch_and_follows_the_switches(
    runtime_tests, env, products, convolutions
):
    env = AMPERE | env
    defaults = runtime_tests("tf32::the_switches_say", **env).stdout
    assert f"TF32 in products: {products}; in convolutions: {convolutions}" in defaults
    done = runtime_tests("tf32::", **env)
    assert done.returncode == 0, done.stdout


def cudnn_passes(runtime_tests, **env):
    """The passes that cuDNN has run, in a test that has to succeed."""
    done = runtime_tests("cudnn_and_tiles", **{"STAND_IN_CUDNN": "logs"} | env)
    assert done.returncode == 0, done.stdout
    disabled, enabled = done.stdout.split("cuDNN is enabled: true")
    assert "cuDNN: " not in disabled
    return set(re.findall("cuDNN: (.*)", enabled))


def test_cudnn_takes_all_three_passes_in_pieces_that_fit_the_scratch_space(runtime_tests):
    passes = cudnn_passes(runtime_tests, **AMPERE)
    for name in ["forward", "input gradient", "weight gradient"]:
        assert f"{name} of 1 samples in 8 bytes" in passes, passes
        assert f"{name} of 2 samples in 4 bytes" in passes, passes
        assert f"{name} of 2 samples in 2 bytes" in passes, passes
    # In half precision, the pieces of a weight's gradient would each be rounded.
    assert "forward of 3 samples in 2 bytes" in passes
    assert "weight gradient of 3 samples in 2 bytes" not in passes


@pytest.mark.parametrize(
    "env",
    [
        {"STAND_IN_CUDNN": "refuses"},
        {"STAND_IN_CUDNN": "fails"},
        {"STAND_IN_CUDNN_CUDA": "13000"},
        {"STAND_IN_CUDNN_VERSION": "91100"},
    ],
    ids=["refusing", "failing", "for another CUDA", "too new for the card"],
)
def test_cublas_takes_over_from_a_cudnn_that_is_of_no_use(runtime_tests, env):
    assert not cudnn_passes(runtime_tests, **env)


def test_the_benchmark_compares_each_workload_with_its_twin(runtime_tests, machine, tmp_path):
    # The tests' PyTorch only starts on a simulated card, so the twin here answers from a file.
    folder = shutil.copytree(CHECK, tmp_path / "check", ignore=shutil.ignore_patterns("tests"))
    ours = succeed(folder / "step_time", "sim h100", "tiny").splitlines()
    ours = [line for line in ours if '"without_cudnn":false' in line]
    theirs = [json.loads(line) | {"milliseconds": 1e9, "peak_bytes": 1} for line in ours]
    theirs[0]["skipped"] = "PyTorch ran out of memory"
    answer = "\n".join(map(json.dumps, theirs))
    (folder / "step_time.py").write_text(f"print({answer!r})")

    output = succeed(sys.executable, folder / "gpu.py", "tiny", **machine)
    for model in ["ResNet-50", "GPT-2", "Llama"]:
        for dtype in ["f32", "bf16"]:
            work = f"{model} in {dtype} on the GPU"
            assert re.search(rf"\| {work} \| PyTorch .* \| 1.25 \|", output), output
            assert re.search(rf"\| {work}, peak memory .* \| 1, \*\*missed", output), output
    assert "| ResNet-50 in bf16 on the GPU, without cuDNN | PyTorch" in output
    assert "Skipped MLP in f32 on the GPU: PyTorch ran out of memory." in output

    without_card = succeed(sys.executable, folder / "gpu.py", CUDA_VISIBLE_DEVICES="")
    assert without_card.startswith("SKIPPED: it needs a GPU")
