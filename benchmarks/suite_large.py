"""Memory-mapped folders, and a local Dask cluster."""

import tempfile
from pathlib import Path

import measure
import numpy as np
import peers
import workloads
from race import race

import knncli
from knncli.model import images
from knncli.search.api import open_searcher
from knncli.search.cluster import connect
from knncli.search.metrics import PLAIN_L2
from knncli.search.searcher import SearchOptions


def ten_times_mnist(folder):
    train, queries = workloads.image_set("mnist")
    moves = [*images.moves(2), (1, 1)]
    arrays = {
        "x_train": np.vstack([images.moved(train, (28, 28), move) for move in moves]),
        "y_train": np.arange(10 * len(train)) % 10,
        "x_test": queries,
        "y_test": np.arange(len(queries)) % 10,
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    mapped = np.load(folder / "x_train.npy", mmap_mode="r")
    once, tenfold = (
        measure.seconds(lambda x=x: knncli.nearest(x, queries, 20), 8, 2) for x in (train, mapped)
    )
    measure.print_row(
        "Search in 600,000 moved MNIST images",
        measure.duration(tenfold),
        f"{tenfold / once:.1f}x MNIST's time",
        "at most 10x",
    )

    command = [measure.KNN, "sweep-k", "--dataset", ".", "--no-plot", "--threads", "2"]
    beyond = measure.peak_megabytes(command, folder) - (mapped.nbytes + queries.nbytes) / 1e6
    measure.print_row(
        "`sweep-k` on that folder: memory beyond the data", f"{beyond:.0f} MB", "", "at most 500 MB"
    )
    with connect("local", 2) as client:
        on_workers = measure.seconds(
            lambda: open_searcher(
                PLAIN_L2, mapped, SearchOptions(cluster=client), total_queries=None
            ).nearest(queries, 20),
            most=2,
        )
    measure.print_row(
        "That search on two running one-thread workers",
        measure.duration(on_workers),
        f"{on_workers / tenfold:.2f}x two threads' time",
        "at most 1.3x",
    )
    threads, workers = (
        measure.command_seconds(command + more, folder, budget=12, most=2)
        for more in ([], ["--scheduler", "local"])
    )
    measure.print_row(
        "The whole command with `--scheduler local`",
        measure.duration(workers),
        f"{workers / threads:.2f}x two threads' time",
        "at most 1.3x",
    )


def embeddings(folder):
    train, queries = workloads.split("spectrum", 10**6, 10_000, 256)
    np.save(folder / "embeddings.npy", train)
    mapped = np.load(folder / "embeddings.npy", mmap_mode="r")
    ours, times = race(mapped, queries, 20, {"FAISS flat": peers.faiss_flat}, "cosine", sample=2000)
    theirs = times["FAISS flat"]
    measure.print_row(
        "1,000,000 x 256 `float32`, 10,000 queries, cosine",
        measure.duration(ours),
        f"{theirs / ours:.1f}x as fast as FAISS flat ({measure.duration(theirs)})",
        "2x",
    )


def main():
    measure.print_head("Work", "knn", "Ratio", "Target")
    for job in (ten_times_mnist, embeddings):
        with tempfile.TemporaryDirectory() as folder:
            job(Path(folder))
