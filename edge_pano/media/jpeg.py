"""The GPano tags that say where a picture lies on the sphere, and a JPEG that keeps them."""

import re

import cv2
import numpy as np

from edge_pano.media.frame import PanoCrop

CROP_TAGS = (
    *("FullPanoWidth", "FullPanoHeight"),
    *("CroppedAreaLeft", "CroppedAreaTop"),
    *("CroppedAreaImageWidth", "CroppedAreaImageHeight"),
)
XMP = (
    'http://ns.adobe.com/xap/1.0/\0<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" {}/></rdf:RDF>'
)


def crop_in(xmp: bytes) -> PanoCrop | None:
    """XMP holds each tag as an attribute or as an element."""
    found = re.findall(rb"GPano:(\w+)Pixels\s*(?:=\s*['\"]|>)\s*(-?\d{1,9})", xmp)
    tags = {name.decode(): int(number) for name, number in found}
    if not all(tag in tags for tag in CROP_TAGS):
        return None
    full_width, full_height, left, top, width, height = (tags[tag] for tag in CROP_TAGS)
    if min(full_width, full_height, width, height) <= 0:
        return None
    return PanoCrop((full_width, full_height), (left, top), (width, height))


def as_jpeg(image: np.ndarray, crop: PanoCrop | None) -> bytes:
    """A part of a panorama keeps the GPano tags that say where it lies."""
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
    if crop is None:
        return jpeg
    values = zip(CROP_TAGS, (*crop.full_size, *crop.origin, *crop.size), strict=True)
    xmp = XMP.format(" ".join(f'GPano:{tag}Pixels="{value}"' for tag, value in values)).encode()
    return jpeg[:2] + b"\xff\xe1" + (len(xmp) + 2).to_bytes(2, "big") + xmp + jpeg[2:]
