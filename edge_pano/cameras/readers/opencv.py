"""What OpenCV's FileStorage writes, as YAML, XML or JSON. Its keys are the programmer's choice; these are the usual."""

from collections.abc import Sequence

import numpy as np

from edge_pano.cameras.readers.calibration import Calibration, NeedsSize, Request, brown, focal
from edge_pano.cameras.readers.document import Document, Fields
from edge_pano.common.console import log
from edge_pano.common.values import unknown
from edge_pano.geometry.lenses.distorted import RadialTangential, Unified
from edge_pano.geometry.lenses.focal import Focal
from edge_pano.geometry.lenses.polynomial import KannalaBrandt
from edge_pano.geometry.lenses.prism import ThinPrism

MATRIX_KEYS = "camera_matrix", "cameraMatrix", "intrinsic_matrix", "intrinsic", "mtx", "K", "M"
DISTORTION_KEYS = (
    *("distortion_coefficients", "distortion_coeffs", "dist_coeffs", "dist_coeff", "dist_coefs"),
    *("distCoeffs", "distortion", "dist", "D"),
)
SIZE_KEYS = "resolution", "image_size", "imageSize", "cameraResolution", "DIM", "size"
CHOICES = "pinhole", "fisheye"
MODELS = {
    **dict.fromkeys(["pinhole", "plumb_bob", "rational_polynomial", "radtan"], "pinhole"),
    **dict.fromkeys(["fisheye", "equidistant", "equi", "kannala_brandt", "kannala-brandt"], "fisheye"),
}


def matches(document: Document) -> bool:
    return document.fields.first_of(*MATRIX_KEYS) is not None


def read(document: Document, request: Request) -> Calibration:
    return read_fields(document.fields, request)


def read_fields(fields: Fields, request: Request, unnamed: str = "") -> Calibration:
    """`unnamed` is the model where the file names none. Without it, that is guessed."""
    matrix = fields.matrix(fields.first_of(*MATRIX_KEYS) or MATRIX_KEYS[0], 3, 3)
    distortion = fields.first_of(*DISTORTION_KEYS) or DISTORTION_KEYS[0]
    coefficients = fields.numbers(distortion)
    common = _intrinsics(_size(fields, request, matrix), matrix)
    if "xi" in fields:
        return Calibration.of(Unified(**common, **brown(fields.numbers(distortion, 4, 5)), xi=fields.number("xi")))
    model = fields.word(fields.first_of("distortion_model", "camera_model") or "model") or unnamed
    if "fisheye_model" in fields:
        model = fields.word("fisheye_model")
        model = {"0": "pinhole", "false": "pinhole", "1": "fisheye", "true": "fisheye"}.get(model, model)
    if request.choice in CHOICES:
        model = request.choice
    return Calibration.of(_lens(common, coefficients, model or _guess(matrix, coefficients, request)), CHOICES)


def _lens(common: dict, coefficients: list[float], model: str) -> Focal:
    if model not in MODELS:
        raise ValueError(unknown("distortion model", model, MODELS))
    if MODELS[model] == "fisheye":
        if len(coefficients) < 4 or any(coefficients[4:]):
            raise ValueError(f"a fisheye has 4 distortion coefficients, not {len(coefficients)}")
        return KannalaBrandt(**common, k=tuple(coefficients[:4]))
    if len(coefficients) not in (0, 4, 5, 8, 12, 14):
        raise ValueError(f"expected 4, 5, 8, 12 or 14 distortion coefficients, not {len(coefficients)}")
    if not any(coefficients[8:]):
        return RadialTangential(**common, **brown(coefficients))
    prism: dict = {"s": coefficients[8:12], "tau": coefficients[12:] or (0, 0)}
    return ThinPrism(**common, **brown(coefficients), **prism)


def _intrinsics(size: Sequence[float], matrix: np.ndarray) -> dict:
    (fx, skew, cx), (zero, fy, cy), last = matrix.tolist()
    if not fx:
        raise ValueError("the focal length is 0, so the camera has not been calibrated")
    if zero or last != [0, 0, 1]:
        raise ValueError("the camera matrix should be fx, skew, cx, 0, fy, cy, 0, 0, 1; is it transposed?")
    return focal(size, fx, fy, cx, cy) | {"skew": (skew / fx, 0)}


def _size(fields: Fields, request: Request, matrix: np.ndarray) -> Sequence[float]:
    for prefix in ("image_", "image", ""):
        if f"{prefix}width" in fields:
            return fields.each(f"{prefix}width {prefix}height")
    if key := fields.first_of(*SIZE_KEYS):
        return fields.numbers(key, 2)
    if request.size is None:
        raise NeedsSize(f"{request.path} states no image size; add image_width and image_height to it, or give a size")
    if np.abs(matrix[:2, 2] / request.size - 0.5).max() > 0.12:
        raise ValueError(
            f"it states no image size, and its principal point ({matrix[0, 2]:.0f}, {matrix[1, 2]:.0f}) is far from "
            f"the middle of a {request.size[0]}×{request.size[1]} frame; add its image_width and image_height"
        )
    return request.size


def _guess(matrix: np.ndarray, coefficients: list[float], request: Request) -> str:
    """cv2.fisheye always gives four coefficients; calibrateCamera gives five or more, which people cut to four."""
    if len(coefficients) != 4:
        return "pinhole"
    pinhole = max(map(abs, coefficients[2:])) < 0.005 and matrix[0, 0] > 0.8 * matrix[0, 2]
    model, other = CHOICES if pinhole else CHOICES[::-1]
    log.info(
        f"{request.path} has four coefficients and names no model; read as {model}. The rule: pinhole if the last "
        f"two are under 0.005 and fx is over 0.8 cx, else fisheye. To override it: {request.path}#{other}"
    )
    return model
