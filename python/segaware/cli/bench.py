"""`segaware bench`."""

import argparse
import shlex
import sys
from pathlib import Path

from segaware.bench.workloads import (
    SUITES,
    WORKLOADS,
    BenchmarkConfig,
    Device,
    Workload,
    create_classifier_workload,
)

_GPU_BATCH = 8


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="time the layers and nets",
        description="Check and time the layers and nets, beside PyTorch if it is installed.",
        epilog=_format_suites(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        type=_parse_workloads,
        metavar="WORKLOAD",
        help="workloads or suites below (default: main), or a classifier's deploy .prototxt",
    )
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    add(
        "--rounds",
        type=_parse_count,
        default=BenchmarkConfig.round_count,
        metavar="N",
        help="timing rounds (default: 5)",
    )
    add(
        "--size",
        type=_parse_count,
        metavar="S",
        help="limit the height and width to S pixels, for a quick try",
    )
    add(
        "--batch",
        type=_parse_count,
        metavar="B",
        help="images (default: the workload's, or 8 on a GPU)",
    )
    baseline = parser.add_mutually_exclusive_group()
    baseline.add_argument("--no-pytorch", action="store_true", help="time segaware alone")
    baseline.add_argument(
        "--pytorch-python",
        metavar="PYTHON",
        help="the interpreter that has PyTorch, 3.12 or later (default: this one)",
    )
    add(
        "--compile",
        choices=["none", "best", "all"],
        default=BenchmarkConfig.compiled,
        help="PyTorch variants to compile: best (default) is each layer's fastest eager variant; "
        "all is every variant, of the nets too, and takes long",
    )
    device = parser.add_mutually_exclusive_group()
    device.add_argument("--gpu", type=int, nargs="?", const=0, metavar="N", help="run on a GPU")
    device.add_argument("--cpu", action="store_true", help="run on the CPU (default)")
    add(
        "--precision",
        choices=["float32", "tf32", "bf16"],
        help="of every backend (default: float32, and on a GPU then tf32)",
    )
    parser.set_defaults(handler=_run_bench)


def _format_suites() -> str:
    return "\n\n".join(
        "\n".join([f"the {name} suite:", *(f"  {x.name:16}{x}" for x in workloads)])
        for name, workloads in SUITES.items()
    )


def _parse_workloads(name: str) -> tuple[Workload, ...]:
    if name.endswith(".prototxt"):
        return (create_classifier_workload(Path(name).stem, Path(name)),)
    if name not in SUITES | WORKLOADS:
        raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join([*SUITES, *WORKLOADS])}")
    return SUITES.get(name) or (WORKLOADS[name],)


def _parse_count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 10_000:
        raise argparse.ArgumentTypeError(f"expected an integer from 1 to 10000, got {text}")
    return int(text)


def _run_bench(args: argparse.Namespace) -> int:
    from segaware.bench.run import run_benchmark

    on_gpu = args.gpu is not None
    batch_size = args.batch or (_GPU_BATCH if on_gpu else None)
    workloads = dict.fromkeys(x for suite in args.workloads or [SUITES["main"]] for x in suite)
    precisions = [args.precision] if args.precision else ["float32", *["tf32"] * on_gpu]
    report = run_benchmark(
        [workload.resize_input(args.size, batch_size) for workload in workloads],
        [Device(args.gpu, precision) for precision in precisions],
        BenchmarkConfig(args.rounds, args.compile),
        command=shlex.join(["segaware", *sys.argv[1:]]),
        with_pytorch=not args.no_pytorch,
        json_path=args.json,
        pytorch_python=args.pytorch_python,
    )
    print(report.to_markdown(), end="")
    return 1 if report.out_of_memory else 0
