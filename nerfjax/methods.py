"""Finds a method by its name or its config, among ours and any that the user has defined."""

from collections.abc import Iterator
from typing import Any

from nerfjax.data.capture import Capture
from nerfjax.driving.method import DriveMethod
from nerfjax.errors import InputError
from nerfjax.method import Method
from nerfjax.nerf.method import NerfMethod
from nerfjax.splat.method import SplatMethod

BUILT_IN: tuple[type[Method], ...] = (SplatMethod, NerfMethod, DriveMethod)


def default_for(capture: Capture) -> type[Method]:
    return DriveMethod if capture.sweeps else SplatMethod


def named(name: str) -> type[Method]:
    for method in _descendants():
        if vars(method).get("name") == name:
            return method
    raise InputError(f"there is no method named {name!r}; import the module that defines it first")


def configured_by(config: Any) -> type[Method]:
    for method in _descendants():
        if vars(method).get("config_type") is type(config):
            if "name" not in vars(method):
                raise TypeError(f"{method.__name__} needs a name of its own, which its runs are saved under")
            return method
    raise TypeError(f"{type(config).__name__} is not the config_type of any Method")


def _descendants(parent: Any = Method) -> Iterator[type[Method]]:
    for child in reversed(parent.__subclasses__()):  # Newest first: a notebook may define a class twice.
        yield child
        yield from _descendants(child)
