"""What all downloads share: the mirror, and trying again."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import requests
import tenacity
from urllib3 import Retry
from urllib3.exceptions import ConnectTimeoutError, InvalidHeader, ProxyError

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import split_login

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

ATTEMPTS = 6
ROUNDS = 20  # of all the publishers, for one request: with the waits between them, 26 minutes
FIRST_WAIT = 1  # seconds; it doubles each time
LAST_WAIT = 120
BRIEF_WAIT = 16
LONGEST_WAIT = 3600  # that a server may ask for
TIMEOUT = (10, 60)  # seconds to connect, and between two packets


def _mirror() -> tuple[str, dict[str, str]]:
    mirror = os.environ.get("WEATHERZOO_MIRROR", "").strip()
    if mirror and "://" not in mirror:
        raise WeatherZooError("WEATHERZOO_MIRROR must begin with https:// or http://.")
    return split_login(mirror)


def base_urls(publishers: Sequence[str]) -> Sequence[str]:
    """The addresses to try in turn. With `WEATHERZOO_MIRROR` set, no publisher is asked."""
    mirror, _ = _mirror()
    return [mirror.rstrip("/")] if mirror else publishers


def new_session() -> requests.Session:
    """A session for the `base_urls`, which logs in if the mirror has a password."""
    session = requests.Session()
    session.headers.update(_mirror()[1])
    return session


def is_passing(error: BaseException) -> bool:
    """Whether a request may succeed next time: after a busy server or a cut, but not offline."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return status >= 500 or status in (408, 429) or (status == 403 and bool(asked_wait(error)))
    cut = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
    return isinstance(error, cut) and not (_is_unreachable(error) or _is_untrusted(error))


def asked_wait(error: BaseException) -> float:
    """The seconds that the server's `Retry-After` asks for, or 0."""
    # A store is read with aiohttp, whose error has the headers itself.
    answer = error.response if isinstance(error, requests.RequestException) else error.__cause__
    headers = getattr(answer, "headers", None) or {}
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(headers.get("Retry-After", "0"))
    return 0


def describe(error: BaseException) -> str:
    """An error as a phrase. Those of `requests` nest several others, and may quote a password."""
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


def retrying(when: Callable[[BaseException], bool] = is_passing) -> tenacity.Retrying:
    """`retrying()(action, *arguments)` calls it, and again after the errors that `when` accepts."""

    def error_of(state: tenacity.RetryCallState) -> BaseException:
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        return error

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda one: when(one) and asked_wait(one) <= LONGEST_WAIT
        ),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=lambda state: max(_back_off(state.attempt_number), asked_wait(error_of(state))),
        before_sleep=lambda state: _warn(state.upcoming_sleep, error_of(state)),
        reraise=True,
    )


class AbsentError(WeatherZooError):
    """A publisher has answered, and lacks what was asked for, or the end of it."""


class UnansweredError(WeatherZooError):
    """No publisher has served a request. `causes` has the last error of each, by its address."""

    def __init__(self, causes: dict[str, Exception], is_busy: bool) -> None:
        super().__init__("; ".join(f"{base}: {describe(one)}" for base, one in causes.items()))
        self.causes = causes
        self.is_busy = is_busy  # whether one of them may serve it later

    @property
    def lacking(self) -> list[str]:
        """The publishers which have said that they do not have it."""
        return [base for base, error in self.causes.items() if _is_absent(error)]


class Publishers:
    """Servers with copies of the same files, which several threads may ask at once."""

    def __init__(self, publishers: Sequence[str]) -> None:
        self.bases = base_urls(publishers)
        self.stopping = threading.Event()  # ends all waits
        self._served: dict[str, float] = {}  # when each last served a request
        self._resting: dict[str, tuple[float, Exception]] = {}  # until when, after which answer

    def ask(self, request: Callable[[str], Answer], trust_first: bool = False) -> Answer:
        """Call `request` with each base URL until one serves it, and again while any is busy.

        With `trust_first`, the others get only a brief wait for what the first publisher lacks.
        """
        causes: dict[str, Exception] = {}
        left = sorted(self.bases, key=lambda base: -self._served.get(base, 0))
        for count in range(1, ROUNDS + 1):
            for base in left:
                if self._rest(base):
                    causes[base] = self._resting[base][1]
                    continue
                try:
                    answer = request(base)
                except (requests.RequestException, AbsentError) as error:
                    causes[base] = error
                    if is_passing(error) and (asked := asked_wait(error)) > self._rest(base):
                        self._resting[base] = time.monotonic() + asked, error
                else:
                    self._served[base] = time.monotonic()
                    return answer
            if not (left := [base for base in left if self._is_busy(base, causes[base])]):
                break
            soonest = min(left, key=self._rest)
            wait = max(_back_off(count), self._rest(soonest))
            is_brief = trust_first and _is_absent(causes[self.bases[0]])
            if count == ROUNDS or wait > (BRIEF_WAIT if is_brief else LONGEST_WAIT):
                break
            _warn(wait, causes[soonest])
            if self.stopping.wait(wait):
                break
        raise UnansweredError({base: causes[base] for base in self.bases}, is_busy=bool(left))

    def _rest(self, base: str) -> float:
        """The seconds for which a publisher must still be left alone."""
        return max(self._resting[base][0] - time.monotonic(), 0) if base in self._resting else 0

    def _is_busy(self, base: str, error: Exception) -> bool:
        # A server that has worked and now takes no connection is full, or the network has dropped.
        return is_passing(error) or (base in self._served and _is_unreachable(error))


def _back_off(attempt: int) -> float:
    return min(FIRST_WAIT * 2 ** (attempt - 1), LAST_WAIT)


def _warn(seconds: float, error: BaseException) -> None:
    log.warning("Trying again in %.0f s, since %s.", seconds, describe(error))


def _is_absent(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        # A bucket may answer 403 for a file that is not there, and 416 is for one still too short.
        return error.response.status_code in (403, 404, 410, 416) and not is_passing(error)
    return isinstance(error, AbsentError)


def _is_unreachable(error: BaseException) -> bool:
    # urllib3 counts an unknown host and a refused connection among its ConnectTimeoutErrors.
    reason = getattr(error.args[0], "reason", None) if error.args else None
    return isinstance(reason, ConnectTimeoutError | ProxyError)


def _is_untrusted(error: BaseException) -> bool:
    return isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE_VERIFY" in str(error)
