"""What all downloads share: the mirror, and trying again."""

import logging
import os
from collections.abc import Callable, Sequence

import requests
import tenacity
from urllib3.exceptions import ConnectTimeoutError, ProxyError

log = logging.getLogger(__name__)

ATTEMPTS = 6
FIRST_WAIT = 1  # seconds; it doubles each time
TIMEOUT = (10, 60)  # seconds to connect, and between two packets


def base_urls(publishers: Sequence[str]) -> Sequence[str]:
    """The addresses to try in turn. With `WEATHERZOO_MIRROR` set, no publisher is asked."""
    mirror = os.environ.get("WEATHERZOO_MIRROR", "").strip()
    return [mirror.rstrip("/")] if mirror else publishers


def is_passing(error: BaseException) -> bool:
    """Whether a request may succeed next time: after a busy server or a cut, but not offline."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code >= 500 or error.response.status_code == 429
    cut = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
    return isinstance(error, cut) and not _is_unreachable(error)


def describe(error: BaseException) -> str:
    """An error as a phrase. Those of `requests` nest several others, with memory addresses."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if _is_unreachable(error):
        return "there is no connection to the server (check the network, and https_proxy)"
    return "the download ended early" if is_passing(error) else str(error).rstrip(".")


def retrying(when: Callable[[BaseException], bool] = is_passing) -> tenacity.Retrying:
    """`retrying()(action, *arguments)` calls it, and again after the errors that `when` accepts."""

    def warn(state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        log.warning("Trying again in %g s, since %s.", state.upcoming_sleep, describe(error))

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(when),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(FIRST_WAIT),
        before_sleep=warn,
        reraise=True,
    )


def _is_unreachable(error: BaseException) -> bool:
    # urllib3 counts an unknown host and a refused connection among its ConnectTimeoutErrors.
    reason = getattr(error.args[0], "reason", None) if error.args else None
    return isinstance(reason, ConnectTimeoutError | ProxyError)
