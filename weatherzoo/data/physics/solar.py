"""Compute the solar radiation at the top of the atmosphere from the time and the place."""

import numpy as np

from weatherzoo.domain.grid import Grid

SOLAR_CONSTANT = 1361.0  # W m-2, at the mean distance from the Sun
_J2000 = np.datetime64("2000-01-01T12:00", "s")


def solar_radiation(times: np.ndarray, grid: Grid, hours: int = 1) -> np.ndarray:
    """Compute ERA5's `tisr` as float32 (time, latitude, longitude).

    It is the incoming radiation in J m⁻², summed over the `hours` before each time.
    """
    days = (np.asarray(times, "datetime64[s]") - _J2000) / np.timedelta64(1, "D")
    total = np.zeros((len(days), *grid.shape), np.float32)
    for maps, end in zip(total, days, strict=True):
        for hour in range(hours):
            maps += _over_one_hour(end - (hour + 0.5) / 24, grid)
    return total


def _over_one_hour(middle: float, grid: Grid) -> np.ndarray:
    """Compute the radiation in J m⁻² over the hour centred on `middle`, in days since J2000.

    The cosine of the zenith angle is `steady + daily * cos(hour angle)`, which is integrated
    exactly over the part of the hour that has daylight.
    """
    declination, greenwich_angle, distance = _sun(middle)
    latitude = np.deg2rad(grid.latitude)[:, None]
    steady = np.sin(latitude) * np.sin(declination)
    daily = np.cos(latitude) * np.cos(declination)
    sunset = np.arccos(np.clip(-steady / daily, -1, 1))
    half_day = steady * sunset + daily * np.sin(sunset)

    def since_noon(angle: np.ndarray) -> np.ndarray:
        whole_days, rest = np.divmod(angle + np.pi, 2 * np.pi)
        part = steady * (rest - np.pi) + daily * np.sin(rest - np.pi)
        in_daylight = abs(rest - np.pi) < sunset
        return 2 * half_day * whole_days + np.where(
            in_daylight, part, np.sign(rest - np.pi) * half_day
        )

    angle = greenwich_angle + np.deg2rad(grid.longitude)
    integral = since_noon(angle + np.pi / 24) - since_noon(angle - np.pi / 24)
    return SOLAR_CONSTANT / distance**2 * integral.clip(0) * 86_400 / (2 * np.pi)


def _sun(days: float) -> tuple[float, float, float]:
    """Return the Sun's declination and Greenwich hour angle in radians, and its distance in au.

    These are the Astronomical Almanac's approximate formulas. `days` counts from J2000.
    """
    mean_longitude = np.deg2rad(280.460 + 0.9856474 * days)
    anomaly = np.deg2rad(357.528 + 0.9856003 * days)
    longitude = mean_longitude + np.deg2rad(1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
    obliquity = np.deg2rad(23.439 - 4e-7 * days)
    right_ascension = np.arctan2(np.cos(obliquity) * np.sin(longitude), np.cos(longitude))
    hour_angle = (2 * np.pi * days + mean_longitude - right_ascension) % (2 * np.pi)
    distance = 1.00014 - 0.01671 * np.cos(anomaly) - 0.00014 * np.cos(2 * anomaly)
    return np.arcsin(np.sin(obliquity) * np.sin(longitude)), hour_angle, distance
