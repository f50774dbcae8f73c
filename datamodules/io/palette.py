"""Colors for datasets that define none."""

from datamodules.contract import Color


def create_voc_palette(count: int) -> tuple[Color, ...]:
    """Return the first `count` colors of PASCAL VOC's color map, starting with black."""

    def compute_channel(bits: int) -> int:  # every third bit, reversed into the most significant bits
        return sum(((bits >> 3 * position) & 1) << (7 - position) for position in range(3))

    return tuple((compute_channel(n), compute_channel(n >> 1), compute_channel(n >> 2)) for n in range(count))
