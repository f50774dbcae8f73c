"""Streaming the frames of a video file."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from datamodules.contract import InputError
from datamodules.io.images import check_pixel_count

VIDEO_SUFFIXES = set(".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .mts .m2ts .wmv .3gp".split())  # noqa: SIM905
ALLOWED_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf"
"""FFmpeg detects the format from the content, and would follow a playlist to other files and hosts."""


def is_video_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a video file."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """Yield (H, W, 3) uint8 RGB with the display rotation. A truncated file raises after its last frame."""
    frame_count = packet_count = 0
    options = {"format_whitelist": ALLOWED_CONTAINERS}
    try:
        with path.open("rb") as file, av.open(file, "r", options=options) as container:
            if not (stream := container.streams.best("video")):
                raise InputError(f"{path}: has no video stream.")
            assert isinstance(stream, av.VideoStream)
            check_pixel_count(path, (stream.height, stream.width))
            for packet in container.demux(stream):
                packet_count += packet.size > 0
                for frame in packet.decode():
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield np.ascontiguousarray(pixels)
                    frame_count += 1
            if not frame_count or (packet_count < stream.frames and _is_truncated(stream, path)):
                raise InputError(f"{path}: is truncated after {frame_count} frames. Copy the file again.")
    except av.FFmpegError as error:
        position = f" past frame {frame_count}" if frame_count else ""
        raise InputError(f"{path}: cannot be read as a video{position} ({error.strerror}).") from error


def _is_truncated(stream: av.VideoStream, path: Path) -> bool:
    """A trimmed video also has fewer frames than it declares, but its index points inside the file."""
    return any(entry.pos + entry.size > path.stat().st_size for entry in stream.index_entries[-1:])
