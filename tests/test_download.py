"""A tiny image set, served well and badly from loopback servers."""

import gzip
import hashlib
import os
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import knncli
from knncli.io.registry import REGISTRY, Entry

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 28, 28), np.uint8)
LABELS = np.arange(8, dtype=np.uint8) % 2
FILES = {
    name: struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()
    for name, array in {
        "train-images-idx3-ubyte": IMAGES[:6],
        "train-labels-idx1-ubyte": LABELS[:6],
        "t10k-images-idx3-ubyte": IMAGES[6:],
        "t10k-labels-idx1-ubyte": LABELS[6:],
    }.items()
}
PACKED = {name: gzip.compress(content) for name, content in FILES.items()}


class Mirror(BaseHTTPRequestHandler):
    """The folder in a request's path says how to behave."""

    def do_GET(self):
        *_, manner, name = self.path.split("/")
        self.server.asked.append(manner)
        packed = PACKED[name.removesuffix(".gz")]
        encoded = {"Content-Encoding": "gzip"}
        with suppress(ConnectionError):
            match manner:
                case "busy-once" if self.server.asked.count(manner) == 1:
                    self.reply(b"", status=503)
                case "403" | "404" | "503":
                    self.reply(b"no", status=int(manner))
                case "redirect" | "loop":
                    onward = "good" if manner == "redirect" else manner
                    self.reply(b"", {"Location": f"/{onward}/{name}"}, status=302)
                case "endless-redirect":
                    self.reply(b"", {"Location": f"/good/{name}", "Content-Length": None}, 302)
                    for _ in range(2000):
                        self.wfile.write(bytes(50_000))
                    self.server.asked.append("the whole body")
                case "silent":
                    self.server.closing.wait()
                case "cut" | "stall":
                    self.reply(packed[:100], {"Content-Length": len(packed)})
                    self.server.closing.wait(None if manner == "stall" else 0)
                case "trickle" | "endless":
                    self.reply(b"", {"Content-Length": None})
                    while not self.server.closing.wait(0.02):
                        self.wfile.write(bytes(1 if manner == "trickle" else 50_000))
                case "half":
                    self.reply(packed[: len(packed) // 2])
                case "html":
                    self.reply(b"\n<!doctype html><title>Sign in</title>")
                case "wrong":
                    self.reply(gzip.compress(gzip.decompress(packed)[:-1] + b"?"))
                case "bomb":
                    self.reply(gzip.compress(bytes(5_000_000)))
                case "huge":
                    self.reply(b"", {"Content-Length": 10**12})
                case "unpacked":
                    self.reply(gzip.decompress(packed))
                case "labelled-gzip":
                    self.reply(packed, encoded)
                case "gzipped-twice":
                    self.reply(gzip.compress(packed), encoded)
                case _:
                    self.reply(packed)

    def reply(self, body, headers=None, status=200):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.asked, server.closing = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "KNN_OFFLINE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")  # overrides a proxy in the system's settings
    monkeypatch.setenv("KNN_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("knncli.io.fetch.TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr("knncli.io.fetch.RETRY_PAUSES", (0,))
    return tmp_path / "cache/datasets/tiny"


@pytest.fixture
def mirrors(server, monkeypatch):
    """Registers the set `tiny`, with a mirror that behaves in each of the given manners."""

    def register(*manners, hashed=FILES, url=server.url):
        sha256 = tuple(hashlib.sha256(content).hexdigest() for content in hashed.values())
        urls = tuple(f"{url}/{manner}/" for manner in manners)
        entry = Entry("tiny", "Tiny", "label", "", "", "", sha256, ("a", "b"), urls, (6, 2))
        monkeypatch.setitem(REGISTRY, "tiny", entry)

    return register


def assert_loads(**options):
    data = knncli.load("tiny", **options)
    for part, rows in ((data.train, slice(6)), (data.test, slice(6, 8))):
        np.testing.assert_array_equal(part.features, IMAGES[rows].reshape(-1, 784))
        np.testing.assert_array_equal(part.targets, LABELS[rows])


def kept(cache):
    return {path.name: path.read_bytes() for path in cache.glob("*ubyte*") if not path.suffix}


@pytest.mark.parametrize("hashed", [FILES, PACKED], ids=["hash of content", "hash of .gz"])
@pytest.mark.parametrize(
    "manner", ["good", "busy-once", "redirect", "labelled-gzip", "gzipped-twice"]
)
def test_first_use_downloads_and_the_second_does_not(server, mirrors, manner, hashed, capsys):
    for manner_now in (manner, "404"):
        mirrors(manner_now, hashed=hashed)
        assert_loads(quiet=True)
    assert "404" not in server.asked
    assert capsys.readouterr() == ("", "")


def test_the_body_of_a_redirect_is_not_read(server, mirrors):
    mirrors("endless-redirect")
    assert_loads()
    assert "the whole body" not in server.asked


def test_a_file_served_already_unpacked(mirrors):
    mirrors("unpacked")
    assert_loads()


@pytest.mark.parametrize(
    ("manner", "reason", "requests"),
    [
        ("403", "HTTP 403 Forbidden", 1),
        ("404", "HTTP 404 Not Found", 1),
        ("503", "HTTP 503 Service Unavailable", 2),
        ("silent", "no answer for 0.3 s", 2),
        ("stall", "no answer for 0.3 s", 2),
        ("cut", "the connection broke", 2),
        ("trickle", "slower than", 1),
        ("half", "cut short", 1),
        ("html", "a web page", 1),
        ("wrong", "SHA-256 differs", 1),
        ("endless", "larger than the published file", 1),
        ("huge", "larger than the published file", 1),
        ("bomb", "larger than the published file", 1),
        ("loop", "redirects", 31),
    ],
)
def test_only_transient_faults_are_retried_and_nothing_is_kept(
    knn, server, mirrors, cache, manner, reason, requests
):
    mirrors(manner)
    done = knn("fetch tiny")
    assert done.code == 4 and reason in done.err
    assert len(server.asked) == requests
    assert [path.name for path in cache.iterdir() if path.name != "lock"] == []


def test_bad_mirrors_are_passed_over_once_and_only_the_right_file_is_kept(server, mirrors, cache):
    mirrors("403", "503", "silent", "half", "html", "good")
    assert_loads()
    assert kept(cache) == FILES
    assert server.asked == ["403", "503", "503", "silent", "silent", "half", "html"] + ["good"] * 4


def test_when_all_fail_each_reason_and_the_way_out_are_given(knn, server, mirrors):
    mirrors("403", "html")
    *_, first, second, way_out = knn("evaluate --dataset tiny").err.splitlines()
    assert first.endswith(f"{server.url}/403/: train-images-idx3-ubyte: HTTP 403 Forbidden")
    assert "/html/" in second and "a web page" in second
    assert way_out.endswith("knn fetch tiny --from FOLDER")


def test_from_an_address_replaces_the_mirrors_and_its_password_is_not_shown(knn, server, mirrors):
    mirrors("good")
    done = knn("fetch tiny --from", server.url.replace("//", "//me:secret@") + "/403")
    assert (done.code, server.asked) == (4, ["403"])
    assert "secret" not in done.out + done.err


def test_the_proxy_variable_is_obeyed(server, mirrors, monkeypatch):
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("http_proxy", server.url)
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as never_answers:
        mirrors("good", url=f"http://127.0.0.1:{never_answers.server_port}")
        assert_loads()


def test_offline_forbids_downloads_but_not_a_folder(knn, server, mirrors, cache, monkeypatch):
    monkeypatch.setenv("KNN_OFFLINE", "1")
    mirrors("good")
    done = knn("evaluate --dataset tiny")
    assert done.code == 4 and "KNN_OFFLINE" in done.err and "--from" in done.err
    assert "not found" in knn("fetch tiny --from .").err
    for name, content in FILES.items():
        Path(name.replace("-idx", ".idx")).write_bytes(content)
    assert knn("fetch tiny --from .").out == f"tiny: verified, in {cache}\n"
    assert kept(cache) == FILES and server.asked == []


def test_a_torchvision_folder_serves_a_set_known_only_by_its_gz_hashes(knn, mirrors, cache):
    mirrors("404", hashed=PACKED)
    for name in FILES:
        Path(name).write_bytes(FILES[name])
        Path(f"{name}.gz").write_bytes(PACKED[name])
    assert knn("fetch tiny --from .").code == 0
    assert kept(cache) == FILES


def test_an_unwritable_cache_is_reported_before_downloading(knn, server, mirrors):
    Path("cache").write_text("not a folder")
    mirrors("good")
    done = knn("fetch tiny")
    assert done.code == 4 and "KNN_DATA_DIR" in done.err
    assert server.asked == []


def start_loading():
    """Load `tiny`, as it is registered now, in a process of its own."""
    script = (
        "import knncli; from knncli.io.registry import REGISTRY, Entry\n"
        f"REGISTRY['tiny'] = {REGISTRY['tiny']!r}\n"
        "print(knncli.load('tiny').train.features.sum())"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script], text=True, **pipes)


def test_four_processes_download_once_and_a_changed_byte_is_repaired(
    server, mirrors, cache, capsys
):
    mirrors("good")
    children = [start_loading() for _ in range(4)]
    assert [int(child.communicate()[0]) for child in children] == [IMAGES[:6].sum()] * 4
    assert len(server.asked) == 4

    path = cache / "train-images-idx3-ubyte"
    content = bytearray(path.read_bytes())
    content[2000] ^= 1
    path.write_bytes(content)
    assert_loads()
    assert "damaged" in capsys.readouterr().err
    assert kept(cache) == FILES and len(server.asked) == 5


def test_a_killed_download_leaves_no_file_and_frees_those_who_wait(server, mirrors, cache):
    mirrors("stall")
    with start_loading() as stalled:
        while not server.asked and stalled.poll() is None:
            time.sleep(0.01)
        mirrors("good")
        with start_loading() as waiting:
            note, files = waiting.stderr.readline(), kept(cache)
            stalled.kill()
            assert int(waiting.communicate()[0]) == IMAGES[:6].sum()
    assert "Waiting for another process that is fetching tiny." in note and files == {}
