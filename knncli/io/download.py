"""One file is fetched from one mirror, in bounded time and memory.

pooch is not used here: it undoes `Content-Encoding: gzip` before hashing, which spoils the hash
of a .gz file, and it bounds neither a download's size nor its time.
"""

import re
import time
from http import HTTPStatus

import requests
import urllib3
from tqdm import tqdm

from knncli import __version__
from knncli.io.published import BadCopyError, PublishedFile

TIMEOUT_SECONDS = 10.0
RETRY_PAUSES = (0.5, 2.0)
SLOWEST_BYTES_PER_SECOND = 2_000
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_HEADERS = {"User-Agent": f"knncli/{__version__}", "Accept-Encoding": "identity"}


class _PassingFaultError(BadCopyError):
    """This failure may be gone in a moment."""


def download(mirror: str, file: PublishedFile, *, progress: bool) -> bytes:
    """Give the file's verified, unpacked content, or raise BadCopyError with the mirror's reason."""
    url = f"{mirror.rstrip('/')}/{file.name}.gz"
    for pause in RETRY_PAUSES:
        try:
            return file.verified(_get(url, file, progress))
        except _PassingFaultError:
            time.sleep(pause)
    return file.verified(_get(url, file, progress))


def without_password(text: str) -> str:
    """Make an address fit to appear in a log."""
    return re.sub(r"//[^/\s]*@", "//", text)


def _get(url: str, file: PublishedFile, progress: bool) -> bytes:
    try:
        with requests.get(
            url,
            headers=_HEADERS,
            stream=True,
            timeout=TIMEOUT_SECONDS,
            hooks={"response": _drop_redirect_body},
        ) as response:
            if response.status_code != HTTPStatus.OK:
                passing = response.status_code in _PASSING_STATUSES
                fault = _PassingFaultError if passing else BadCopyError
                raise fault(f"HTTP {response.status_code} {response.reason}")
            return _read_body(response.raw, file, progress)
    except (requests.Timeout, urllib3.exceptions.ReadTimeoutError) as error:
        raise _PassingFaultError(f"no answer for {TIMEOUT_SECONDS:g} s") from error
    except urllib3.exceptions.ProtocolError as error:
        raise _PassingFaultError("the connection broke part of the way through") from error
    except requests.exceptions.SSLError as error:
        raise BadCopyError(f"no secure connection ({_root_cause(error)})") from error
    except requests.exceptions.ProxyError as error:
        raise _PassingFaultError(f"the proxy failed ({_root_cause(error)})") from error
    except requests.ConnectionError as error:
        raise _PassingFaultError(f"no connection ({_root_cause(error)})") from error
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        raise BadCopyError(without_password(str(error))) from error


def _drop_redirect_body(response: requests.Response, **_: object) -> None:
    """Left open, a redirect's body would be read whole by requests, whatever its size."""
    if response.is_redirect:
        response.close()


def _read_body(body: urllib3.HTTPResponse, file: PublishedFile, progress: bool) -> bytes:
    """Take the bytes as sent: some servers call a .gz file's own packing `Content-Encoding: gzip`."""
    file.check_size(body.length_remaining or 0)
    received = bytearray()
    started = time.monotonic()
    with tqdm(
        desc=file.name,
        total=body.length_remaining,
        unit="B",
        unit_scale=True,
        delay=0.3,
        leave=False,
        disable=None if progress else True,  # None: only on a terminal
    ) as bar:
        while chunk := body.read1(1 << 16, decode_content=False):
            received += chunk
            bar.update(len(chunk))
            file.check_size(len(received))
            # A trickle never trips the timeout, and would never end.
            allowed = TIMEOUT_SECONDS + len(received) / SLOWEST_BYTES_PER_SECOND
            if time.monotonic() - started > allowed:
                raise BadCopyError(f"slower than {SLOWEST_BYTES_PER_SECOND:,} bytes a second")
    return bytes(received)


def _root_cause(error: BaseException) -> str:
    """Find 'Connection refused' or the like under the layers that requests wraps around it."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return without_password(getattr(error, "strerror", None) or str(error))
