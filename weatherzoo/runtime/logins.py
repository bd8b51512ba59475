"""Turn the login in a URL into an HTTP header."""

from base64 import b64encode
from urllib.parse import unquote_to_bytes

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import public_url


def split_login(url: str) -> tuple[str, dict[str, str]]:
    """Split `https://USER:PASSWORD@HOST/…` into the bare URL and the headers that log in.

    HTTP libraries quote URLs in their errors, but never headers, so the password cannot leak.
    """
    bare = public_url(url)
    scheme, separator, place = bare.partition("://")
    if not url.endswith(place) or "?" in place:
        raise WeatherZooError(
            f"File names are added to {bare}, so it cannot end in a query (?…). "
            "Put any login before the host, as USER:PASSWORD@HOST."
        )
    login = url.removeprefix(scheme + separator).removesuffix(place).removesuffix("@")
    if not login:
        return bare, {}
    user_and_password = unquote_to_bytes(login if ":" in login else f"{login}:")
    return bare, {"Authorization": f"Basic {b64encode(user_and_password).decode()}"}
