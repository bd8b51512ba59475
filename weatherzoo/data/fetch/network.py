"""The one HTTP downloader, with its mirror, its change of publisher and its retries."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import requests
import tenacity
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn
from urllib3 import Retry
from urllib3.exceptions import ConnectTimeoutError, InvalidHeader, ProxyError

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.logins import split_login
from weatherzoo.runtime.progress import console

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

ATTEMPTS = 6  # for one read from a Zarr store
ROUNDS = 20  # times that each busy publisher is asked; the waits between add up to 26 minutes
FIRST_WAIT = 1  # seconds; it doubles each time
LAST_WAIT = 120  # seconds; the doubling stops here
BRIEF_WAIT = 16  # seconds; the longest wait for a file that the first publisher lacks
LONGEST_WAIT = 3600  # seconds; the longest `Retry-After` that is kept to
CHUNK_BYTES = 2**20
TIMEOUT = (10, 60)  # seconds to connect, and between two packets


def _mirror() -> tuple[str, dict[str, str]]:
    """Read `WEATHERZOO_MIRROR` as a bare URL and its login headers. The URL is empty if unset."""
    mirror = os.environ.get("WEATHERZOO_MIRROR", "").strip()
    if mirror and "://" not in mirror:
        raise WeatherZooError("WEATHERZOO_MIRROR must begin with https:// or http://.")
    return split_login(mirror)


def is_passing(error: BaseException) -> bool:
    """Tell whether an error is temporary, as a busy server or a cut is. Being offline is not."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return status >= 500 or status in (408, 429) or (status == 403 and bool(asked_wait(error)))
    cut = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
    return isinstance(error, cut) and not (_is_unreachable(error) or _is_untrusted(error))


def asked_wait(error: BaseException) -> float:
    """Return the seconds that the server's `Retry-After` header asks for, or 0."""
    # A store is read with aiohttp, whose error has the headers itself.
    answer = error.response if isinstance(error, requests.RequestException) else error.__cause__
    headers = getattr(answer, "headers", None) or {}
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(headers.get("Retry-After", "0"))
    return 0


def describe(error: BaseException) -> str:
    """Word a request's error for the user. The original text is nested, and may hold a password."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        asked = f", and asks to wait {wait:.0f} s" if (wait := asked_wait(error)) else ""
        return f"the server answered {error.response.status_code} {error.response.reason}{asked}"
    if _is_unreachable(error):
        return "there is no connection to the server (check the network, and https_proxy)"
    if _is_untrusted(error):
        return "the server's certificate is not trusted (REQUESTS_CA_BUNDLE names those that are)"
    if isinstance(error, requests.RequestException) and isinstance(error, ValueError):
        return "that address or the proxy's is not valid (in a password, write / as %2F, and so on)"
    return "the download ended early" if is_passing(error) else str(error).rstrip(".")


def retrying(when: Callable[[BaseException], bool]) -> tenacity.Retrying:
    """Make a caller that repeats an action after each error that `when` accepts.

    It is for Zarr stores, whose requests another library makes: `retrying(when)(action, *args)`.
    """

    def error_of(state: tenacity.RetryCallState) -> BaseException:
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        return error

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: when(error) and asked_wait(error) <= LONGEST_WAIT
        ),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=lambda state: max(_back_off(state.attempt_number), asked_wait(error_of(state))),
        before_sleep=lambda state: _warn(state.upcoming_sleep, error_of(state)),
        reraise=True,
    )


class AbsentError(WeatherZooError):
    """A publisher has answered, but its file is absent, cut short or not the right one."""


class UnansweredError(WeatherZooError):
    """No publisher has served a request. `causes` has the last error of each, by its address."""

    def __init__(self, causes: dict[str, Exception], is_busy: bool) -> None:
        super().__init__("; ".join(f"{base}: {describe(why)}" for base, why in causes.items()))
        self.causes = causes
        self.is_busy = is_busy  # whether one of them may serve it later

    @property
    def lacking(self) -> list[str]:
        """The base URLs of the publishers that answered that they lack the file."""
        return [base for base, error in self.causes.items() if is_absent(error)]


class Publishers:
    """Servers with copies of the same files. Several threads may ask them at once.

    If `WEATHERZOO_MIRROR` is set, the mirror takes the place of them all. Use this as a context
    manager, which closes the connections.
    """

    def __init__(self, publishers: Sequence[str]) -> None:
        mirror, login = _mirror()
        self.bases = [mirror.rstrip("/")] if mirror else publishers
        self._session = requests.Session()
        self._session.headers.update(login)
        self.stopping = threading.Event()  # setting it ends all waits
        self._served: dict[str, float] = {}  # when each last served a request
        self._resting: dict[str, tuple[float, Exception]] = {}  # a pause's end, and its cause

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def get(self, url: str, headers: dict[str, str], stream: bool = False) -> requests.Response:
        """Make one request, and raise `requests.HTTPError` unless it succeeds."""
        response = self._session.get(url, headers=headers, stream=stream, timeout=TIMEOUT)
        if not response.ok:
            response.close()
        response.raise_for_status()
        return response

    def download(self, name: str, path: Path, problem_with: Callable[[Path], str | None]) -> None:
        """Download the file `name` from whichever publisher has it, resuming after each cut.

        The file appears at `path` only once `problem_with` has found nothing wrong with it.
        Raises `UnansweredError` if no publisher delivers it.
        """
        # The name is fixed, so that the next run replaces what a killed one has left.
        part = path.with_name(f".{path.name}.part")

        def download_from(base: str) -> None:
            log.info("Downloading %s/%s into %s.", base, name, path.parent)
            self._append(f"{base}/{name}", part, name)
            if problem := problem_with(part):
                part.write_bytes(b"")
                raise AbsentError(problem)

        try:
            part.write_bytes(b"")
            self.ask(download_from)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)

    def _append(self, url: str, part: Path, label: str) -> None:
        """Download the bytes that `part` lacks, or all of them if the server ignores ranges."""
        headers = {"Accept-Encoding": "identity"}
        if size_so_far := part.stat().st_size:
            headers["Range"] = f"bytes={size_so_far}-"
        columns = *Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn()
        with self.get(url, headers, stream=True) as response:
            is_rest = response.status_code == requests.codes.partial_content
            size = int(response.headers.get("Content-Length", 0)) or None
            with (
                part.open("ab" if is_rest else "wb") as stream,
                Progress(*columns, console=console) as bar,
            ):
                job = bar.add_task(label, total=size)
                for chunk in response.iter_content(CHUNK_BYTES):
                    bar.advance(job, stream.write(chunk))

    def ask(self, request: Callable[[str], Answer], trust_first: bool = False) -> Answer:
        """Call `request` with each base URL in turn, and return the first answer.

        Publishers that are busy are asked again, with growing waits and for up to `ROUNDS` rounds.
        The one that served last is asked first. With `trust_first`, if the first publisher lacks
        the file, the others are waited for only briefly. Raises `UnansweredError` if none answers.
        """
        causes: dict[str, Exception] = {}
        candidates = sorted(self.bases, key=lambda base: -self._served.get(base, 0))
        for count in range(1, ROUNDS + 1):
            for base in candidates:
                if self._rest(base):
                    causes[base] = self._resting[base][1]
                    continue
                try:
                    answer = request(base)
                except (requests.RequestException, AbsentError) as error:
                    causes[base] = error
                    pause = asked_wait(error)
                    if is_passing(error) and pause > self._rest(base):
                        self._resting[base] = time.monotonic() + pause, error
                else:
                    self._served[base] = time.monotonic()
                    return answer
            candidates = [base for base in candidates if self._is_busy(base, causes[base])]
            if not candidates:
                break
            soonest = min(candidates, key=self._rest)
            wait = max(_back_off(count), self._rest(soonest))
            is_brief = trust_first and is_absent(causes[self.bases[0]])
            if count == ROUNDS or wait > (BRIEF_WAIT if is_brief else LONGEST_WAIT):
                break
            _warn(wait, causes[soonest])
            if self.stopping.wait(wait):
                break
        raise UnansweredError({base: causes[base] for base in self.bases}, is_busy=bool(candidates))

    def _rest(self, base: str) -> float:
        """Return the seconds that are left of the pause that a publisher has asked for."""
        return max(self._resting[base][0] - time.monotonic(), 0) if base in self._resting else 0

    def _is_busy(self, base: str, error: Exception) -> bool:
        """Tell whether a publisher that failed with this error is worth asking again."""
        # A server that has worked and now takes no connection is full, or the network has dropped.
        return is_passing(error) or (base in self._served and _is_unreachable(error))


def _back_off(attempt: int) -> float:
    """Return the seconds to wait after this many failed attempts."""
    return min(FIRST_WAIT * 2 ** (attempt - 1), LAST_WAIT)


def _warn(seconds: float, error: BaseException) -> None:
    log.warning("Trying again in %.0f s, since %s.", seconds, describe(error))


def is_absent(error: BaseException) -> bool:
    """Tell whether an error means that the publisher lacks the file, or a part of it."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        # A bucket may answer 403 for a file that is not there, and 416 is for one still too short.
        return error.response.status_code in (403, 404, 410, 416) and not is_passing(error)
    return isinstance(error, AbsentError)


def _is_unreachable(error: BaseException) -> bool:
    """Tell whether no connection could be made to the server or the proxy."""
    # urllib3 counts an unknown host and a refused connection among its ConnectTimeoutErrors.
    reason = getattr(error.args[0], "reason", None) if error.args else None
    return isinstance(reason, ConnectTimeoutError | ProxyError)


def _is_untrusted(error: BaseException) -> bool:
    """Tell whether the server's TLS certificate was rejected."""
    return isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE_VERIFY" in str(error)
