"""A tiny image set, served well and badly from loopback servers."""

import gzip
import hashlib
import os
import pickle
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from knncli.errors import ResourceError
from knncli.io import fetch
from knncli.io.registry import SHA256, Entry

SHAPES = {"x_train": (6, 28, 28), "y_train": (6,), "x_test": (2, 28, 28), "y_test": (2,)}
LAYOUT = {array: (fetch.LAYOUT[array][0], shape) for array, shape in SHAPES.items()}
ARRAYS = {
    array: np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for array, shape in SHAPES.items()
}
FILES = {
    name: struct.pack(f">2xBB{len(shape)}I", 8, len(shape), *shape) + ARRAYS[array].tobytes()
    for array, (name, shape) in LAYOUT.items()
}
PACKED = {name: gzip.compress(content) for name, content in FILES.items()}


def hashes(files):
    return {array: hashlib.sha256(files[name]).hexdigest() for array, (name, _) in LAYOUT.items()}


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
    monkeypatch.setattr(fetch, "LAYOUT", LAYOUT)
    monkeypatch.setitem(SHA256, "tiny", hashes(FILES))
    monkeypatch.setattr(fetch, "TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(fetch, "RETRY_PAUSES", (0,))
    return tmp_path / "cache/datasets/tiny"


def tiny(server, *manners):
    mirrors = tuple(f"{server.url}/{manner}/" for manner in manners)
    return Entry("tiny", "label", "", "", "", classes=("a", "b"), mirrors=mirrors)


def load(entry):
    return fetch.image_arrays(entry, lambda line: None)


def kept(cache):
    return {path.name: path.read_bytes() for path in cache.glob("*ubyte*") if not path.suffix}


@pytest.mark.parametrize("hashed", [FILES, PACKED], ids=["hash of content", "hash of .gz"])
@pytest.mark.parametrize(
    "manner", ["good", "busy-once", "redirect", "labelled-gzip", "gzipped-twice"]
)
def test_first_use_downloads_and_the_second_does_not(server, manner, hashed, capsys):
    SHA256["tiny"] = hashes(hashed)
    np.testing.assert_equal(load(tiny(server, manner)), ARRAYS)
    np.testing.assert_equal(load(tiny(server, "404")), ARRAYS)
    assert "404" not in server.asked
    assert capsys.readouterr() == ("", "")


def test_the_body_of_a_redirect_is_not_read(server):
    np.testing.assert_equal(load(tiny(server, "endless-redirect")), ARRAYS)
    assert "the whole body" not in server.asked


def test_a_file_served_already_unpacked(server):
    np.testing.assert_equal(load(tiny(server, "unpacked")), ARRAYS)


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
def test_only_passing_faults_are_retried_and_nothing_is_kept(
    server, cache, manner, reason, requests
):
    with pytest.raises(ResourceError, match=reason):
        load(tiny(server, manner))
    assert len(server.asked) == requests
    assert [path.name for path in cache.iterdir() if path.name != "lock"] == []


def test_bad_mirrors_are_passed_over_once_and_only_the_right_file_is_kept(server, cache):
    load(tiny(server, "403", "503", "silent", "half", "html", "good"))
    assert kept(cache) == FILES
    assert server.asked == ["403", "503", "503", "silent", "silent", "half", "html"] + ["good"] * 4


def test_when_all_fail_each_reason_and_the_way_out_are_given(server):
    with pytest.raises(ResourceError) as failure:
        load(tiny(server, "403", "html"))
    _, first, second, way_out = str(failure.value).splitlines()
    assert first.endswith(f"{server.url}/403/: train-images-idx3-ubyte: HTTP 403 Forbidden")
    assert "/html/" in second and "a web page" in second
    assert way_out.endswith("knn fetch tiny --from FOLDER")


def test_from_an_address_replaces_the_mirrors_and_its_password_is_not_shown(server):
    notes = []
    source = server.url.replace("//", "//me:secret@") + "/403"
    with pytest.raises(ResourceError) as failure:
        fetch.fetch(tiny(server, "good"), notes.append, source=source)
    assert server.asked == ["403"]
    assert "secret" not in f"{notes} {failure.value}"


def test_the_proxy_variable_is_obeyed(server, monkeypatch):
    monkeypatch.delenv("no_proxy")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as never_answers:
        never_answers.url = f"http://127.0.0.1:{never_answers.server_port}"
        monkeypatch.setenv("http_proxy", server.url)
        np.testing.assert_equal(load(tiny(never_answers, "good")), ARRAYS)


def test_offline_forbids_downloads_but_not_a_folder(server, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("KNN_OFFLINE", "1")
    entry = tiny(server, "good")
    with pytest.raises(ResourceError, match=r"KNN_OFFLINE.*--from"):
        load(entry)
    with pytest.raises(ResourceError, match="not found"):
        fetch.fetch(entry, print, source=str(tmp_path))
    for name, content in FILES.items():
        (tmp_path / name.replace("-idx", ".idx")).write_bytes(content)
    assert fetch.fetch(entry, print, source=str(tmp_path)) == cache
    assert kept(cache) == FILES and server.asked == []


def test_a_torchvision_folder_serves_a_set_known_only_by_its_gz_hashes(server, cache, tmp_path):
    SHA256["tiny"] = hashes(PACKED)
    for name in FILES:
        (tmp_path / name).write_bytes(FILES[name])
        (tmp_path / f"{name}.gz").write_bytes(PACKED[name])
    fetch.fetch(tiny(server, "404"), print, source=str(tmp_path))
    assert kept(cache) == FILES


def test_an_unwritable_cache_is_reported_before_downloading(server, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    with pytest.raises(ResourceError, match="KNN_DATA_DIR"):
        load(tiny(server, "good"))
    assert server.asked == []


def start_loading(entry):
    script = (
        "import pickle, sys; from knncli.io import fetch, registry\n"
        "setup = pickle.loads(bytes.fromhex(sys.argv[1]))\n"
        "entry, fetch.LAYOUT, registry.SHA256['tiny'] = setup\n"
        "print(fetch.image_arrays(entry, lambda line: None)['x_train'].sum())"
    )
    setup = pickle.dumps((entry, LAYOUT, SHA256["tiny"])).hex()
    return subprocess.Popen([sys.executable, "-c", script, setup], stdout=subprocess.PIPE)


def test_four_processes_download_once_and_a_changed_byte_is_repaired(server, cache):
    entry = tiny(server, "good")
    children = [start_loading(entry) for _ in range(4)]
    assert [int(child.communicate()[0]) for child in children] == [ARRAYS["x_train"].sum()] * 4
    assert len(server.asked) == 4

    path = cache / "train-images-idx3-ubyte"
    content = bytearray(path.read_bytes())
    content[2000] ^= 1
    path.write_bytes(content)
    notes = []
    np.testing.assert_equal(fetch.image_arrays(entry, notes.append), ARRAYS)
    assert "damaged" in notes[0] and kept(cache) == FILES and len(server.asked) == 5


def test_a_killed_download_leaves_no_file_and_frees_those_who_wait(server, cache):
    with start_loading(tiny(server, "stall")) as child:
        while not server.asked and child.poll() is None:
            time.sleep(0.01)
        notes = []

        def kill_when_waiting(line):
            notes.append((line, kept(cache)))
            child.kill()

        np.testing.assert_equal(fetch.image_arrays(tiny(server, "good"), kill_when_waiting), ARRAYS)
    assert notes[0] == ("Waiting for another process that is fetching tiny.", {})
