"""Time knn beside its peers, and print Markdown tables: python benchmarks/run.py [--avx2] [SUITE...]

The suites are coverage, models, search, metrics, tables, commands, load, images, tune, audit, large, grid and kinds; by default, all. kinds needs --data=FOLDER. --avx2 keeps knn
and the peers to what a processor without AVX-512 or VNNI has. Use an idle machine.
"""

import importlib
import os
import platform
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

SUITES = (
    "coverage",
    "models",
    "search",
    "metrics",
    "tables",
    "commands",
    "load",
    "images",
    "tune",
    "audit",
    "large",
    "grid",
    "kinds",
)
PACKAGES = "knncli numpy numba scikit-learn scikit-learn-intelex faiss-cpu numkong scipy pykdtree dtaidistance aeon pandas distributed"
AVX2 = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",  # intelex has no switch for its own loops, so it may gain
}


def main():
    folders = [word.removeprefix("--data=") for word in sys.argv if word.startswith("--data=")]
    suites = [word for word in sys.argv[1:] if not word.startswith(("--avx2", "--data="))] or SUITES
    if set(suites) - set(SUITES):
        sys.exit(__doc__)
    processor = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # users' imports read compiled files
    if "avx512bw" in processor:
        # The OpenBLAS inside FAISS does not know recent processors, and would run its slowest code.
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
        os.environ.pop("OPENBLAS_L2_SIZE", None)
    if "--avx2" in sys.argv:
        os.environ.update(AVX2)
        print("Without AVX-512.")
    model = [line.partition(": ")[2] for line in processor.splitlines() if "model name" in line]
    print(
        f"{(model or [platform.processor()])[0]}, {os.cpu_count()} cores, Python {platform.python_version()}"
    )
    print(", ".join(map(_with_version, PACKAGES.split())))
    for suite in suites:
        print(f"\n## {suite}\n", flush=True)
        importlib.import_module(f"suite_{suite}").main(*folders if suite == "kinds" else ())


def _with_version(package):
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


if __name__ == "__main__":
    main()
