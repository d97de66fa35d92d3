"""ROS's camera_info: the YAML file, and the message as `ros2 topic echo` or `rostopic echo` prints it."""

from edge_pano.cameras.readers import opencv
from edge_pano.cameras.readers.calibration import Calibration, Request
from edge_pano.cameras.readers.document import Document
from edge_pano.geometry.lenses.focal import Focal


def matches(document: Document) -> bool:
    fields = document.fields
    return "distortion_model" in fields and fields.first_of("projection_matrix", "P") is not None


def read(document: Document, request: Request) -> Calibration:
    """The lens of the raw image. The rectified image's matrices are not used."""
    fields = document.fields
    calibration = opencv.read_fields(fields, request, unnamed="plumb_bob")
    lens = calibration.rig.cameras[0].lens
    assert isinstance(lens, Focal)
    if "roi" in fields:  # in the sensor's pixels, before any binning
        left, top, width, height = fields.section("roi").each("x_offset y_offset width height")
        if width and height:
            lens = lens.replace(size=(width, height), cx=lens.cx - left, cy=lens.cy - top)
    if "binning_x" in fields:
        across, down = (max(round(binning), 1) for binning in fields.each("binning_x binning_y"))
        width, height = lens.size[0] // across, lens.size[1] // down
        lens = lens.replace(size=(width * across, height * down)).resized((width, height))
    return Calibration.of(lens, calibration.readings)
