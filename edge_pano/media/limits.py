"""How large a picture may be. Every reader checks its header against this before it decodes."""

from edge_pano.common.errors import InputError
from edge_pano.geometry.camera import MAX_SIDE

MAX_FRAME_PIXELS = 16384 * 8192
MAX_IMAGE_BYTES = 1 << 30  # the largest frame in 16-bit RGBA, uncompressed. A video may have any length


def require_frame_size(size: tuple[int, int], origin: object) -> None:
    """`origin` names the picture in the message."""
    width, height = size
    if width * height > MAX_FRAME_PIXELS or max(size) > MAX_SIDE:
        raise too_large(f"{origin} is {width}×{height}")


def too_large(finding: str) -> InputError:
    return InputError(
        f"{finding}; the limit is {MAX_FRAME_PIXELS:,} pixels (16384×8192), and {MAX_SIDE:,} a side. Scale it down."
    )
