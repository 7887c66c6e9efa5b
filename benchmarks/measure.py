"""Clocks, memory and table rows."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

KNN = str(Path(sys.executable).with_name("knn"))


def seconds(work, budget=3.0, most=5):
    """The best of up to `most` runs, stopping once they have taken `budget` seconds."""
    times = []
    while len(times) < most and sum(times) < budget:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def command_seconds(command, folder, **limits):
    return seconds(lambda: output_of(command, folder), **limits)


def output_of(command, folder, environment=None):
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def peak_megabytes(command, folder):
    """Resident memory, mapped files included, summed over the process and its children."""
    peak = 0
    with psutil.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as top:
        while top.poll() is None:
            with suppress(psutil.Error):
                family = [top, *top.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.005)
    return peak / 1e6


def print_head(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_race(work, ours, peers, target=""):
    """`peers` maps names to seconds. The ratio is to the fastest of them."""
    ranked = sorted(peers, key=peers.get)
    others = "; ".join(f"{name} {duration(peers[name])}" for name in ranked)
    print_row(work, duration(ours), others, f"{peers[ranked[0]] / ours:.1f}x", target)


def print_race_head():
    print_head("Work", "knn", "Peers, fastest first", "Ratio", "Target")


def duration(value):
    for limit, unit in ((0.1, "s"), (1e-4, "ms"), (0, "µs")):
        if value >= limit:
            scaled = value * {"s": 1, "ms": 1e3, "µs": 1e6}[unit]
            return f"{scaled:.{2 if scaled < 10 else 0}f} {unit}"
