"""Which device each op runs on, and the copies between devices."""

from .copies import CopyBetweenDevicesPass
from .place import PlacePass

__all__ = ["CopyBetweenDevicesPass", "PlacePass"]
