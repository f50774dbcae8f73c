"""Writing small video files."""

from pathlib import Path

import av


def write_video(path, frames, rotation=0, **options):
    """Encode (H, W, 3) uint8 `frames` at high quality. `rotation` is the display rotation in degrees."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("mpeg4", 25, options={"qmax": "2"})
        stream.height, stream.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
            container.mux(stream.encode(frame))
    return Path(path)
