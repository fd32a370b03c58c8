"""Fog and rain as one extinction coefficient, which dims cameras and LiDARs alike; and changes of light."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.simulation.scenario import Light, Weather

GAMMA = 2.2
AIRLIGHT = 0.55
"""The linear brightness of daylit fog."""
SKY_RANGE = 2000.0
FAINTEST_TARGET = 0.1
"""The reflectivity that a LiDAR just sees at its `max_range`, in clear air."""

_SOLID = 0.8  # above this opacity, what is missing from a pixel is a gap between splats, and no sky
_CONTRAST_AT_VISIBILITY = 0.05  # the meteorological optical range
_DROPS = 8000.0  # Marshall and Palmer: this many, times exp(-slope D), per cubic metre and millimetre of diameter D
_STREAKS_PER_DROP = 6e-5  # the share of pixels in a streak, for each drop over a millimetre in a cubic metre
_STREAK_OPACITY, _STREAKS_IN_HEIGHT = 0.3, 14
_WAVELENGTHS = np.array([610e-9, 550e-9, 465e-9])
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722])
_PLANCK = 0.014388  # h c / k, in metre kelvins
_DUSK = np.array([0.09, 0.1, 0.17])  # what is left of daylight on the ground
_AFTERGLOW, _TWILIGHT = np.array([1.1, 0.36, 0.12]), np.array([0.13, 0.11, 0.26])  # and of the sky, low and high


class Atmosphere(NamedTuple):
    """Numbers only, so other weather compiles nothing. `extinction` is per metre, and `gain` is in linear light."""

    extinction: Any
    streaks: Any
    gain: Any
    dusk: Any

    @classmethod
    def of(cls, weather: Weather, light: Light) -> "Atmosphere":
        mean_diameter = weather.rain**0.21 / 4.1  # millimetres: one over the slope
        rain = np.pi * _DROPS * mean_diameter**3 * 1e-6  # a drop takes out twice its cross-section
        fog = -np.log(_CONTRAST_AT_VISIBILITY) / weather.visibility
        large_drops = _DROPS * mean_diameter * np.exp(-1 / mean_diameter) if weather.rain else 0
        tint = _black_body(light.temperature) / _black_body(Light.temperature)
        gain = 2**light.exposure * tint / (tint @ _LUMINANCE)
        return cls(*map(np.float32, (fog + rain, _STREAKS_PER_DROP * large_drops, gain, light.dusk)))

    def transmittance(self, metres: Array | float) -> Array:
        return jnp.exp(-self.extinction * metres)

    def on_camera(self, rgb: Array, ranges: Array, alpha: Array, rise: Array, key: Array) -> Array:
        """`alpha` of each pixel is at its range, and the rest is sky. `rise` is the sine of its ray's elevation."""
        alpha, low = jnp.minimum(alpha[..., None] / _SOLID, 1), jnp.exp(-5 * jnp.abs(rise))[..., None]
        ground = _DUSK**self.dusk
        sky = (low * _AFTERGLOW + (1 - low) * _TWILIGHT) ** self.dusk
        clear = alpha * self.transmittance(ranges[..., None]) + (1 - alpha) * self.transmittance(SKY_RANGE)
        clear *= 1 - _STREAK_OPACITY * self._in_streak(ranges.shape, key)[..., None]
        lit = jnp.clip(rgb, 0, 1) ** GAMMA * (alpha * ground + (1 - alpha) * sky)
        return (self.gain * (clear * lit + (1 - clear) * AIRLIGHT * ground)) ** (1 / GAMMA)

    def on_lidar(self, ranges: Array, intensities: Array, max_range: Any) -> tuple[Array, Array]:
        """Intensities after the way there and back, and whether each echo is still strong enough to detect."""
        both_ways = self.transmittance(2 * ranges)
        power = both_ways * jnp.maximum(intensities, FAINTEST_TARGET) / ranges**2
        return intensities * both_ways, power >= FAINTEST_TARGET / max_range**2

    def _in_streak(self, shape: tuple[int, ...], key: Array) -> Array:
        height, width = shape
        length = -(-height // _STREAKS_IN_HEIGHT)
        draws = jax.random.uniform(key, (_STREAKS_IN_HEIGHT + 2, width))
        cells = (jnp.arange(height)[:, None] + (length * draws[-1]).astype(int)) // length
        return jnp.take_along_axis(draws, cells, axis=0) < self.streaks


def _black_body(kelvin: float) -> np.ndarray:
    return _WAVELENGTHS**-5 / np.expm1(_PLANCK / (_WAVELENGTHS * kelvin))
