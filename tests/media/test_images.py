from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from edge_pano.common.errors import InputError
from edge_pano.media.frame import PanoCrop
from edge_pano.media.images import as_bgr, read_image, write_image
from edge_pano.media.masks import read_labels, read_mask
from edge_pano.media.sources import open_source
from edge_pano.storage.classes import Classes, default_colours

NAMES = [f"class {index}" for index in range(19)]
CLASSES = Classes(names=NAMES, colours=default_colours(NAMES))
NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
IDS = np.tile(np.array([[0, 1, 2, 255]], np.uint8), (3, 1))


def saved(image, name="a.png", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(name, **options)
    return name


def paletted(ids, colours):
    image = Image.fromarray(ids)
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK"])
def test_red_is_red_in_every_mode(mode):
    path = saved(Image.new("RGB", (16, 16), "red").convert(mode), "a.jpg" if mode == "CMYK" else "a.png")
    assert np.allclose(read_image(path), (0, 0, 255), atol=3)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("picture", [NOISE, NOISE[..., 0]], ids=["colour", "grey"])
def test_sixteen_bits_and_grey_read_as_eight_bit_colour(picture, suffix):
    cv2.imwrite(f"deep{suffix}", picture.astype(np.uint16) * 257)
    cv2.imwrite(f"plain{suffix}", picture)
    for name in ("deep", "plain"):
        assert np.array_equal(read_image(name + suffix), cv2.imread(f"plain{suffix}"))


def test_arrays_of_every_layout_become_bgr():
    for array in (np.dstack([NOISE, NOISE[..., 0]]), NOISE.astype(np.uint16) * 257, np.asfortranarray(NOISE)):
        assert np.array_equal(as_bgr(array), NOISE)
        assert as_bgr(array).flags.c_contiguous
    assert np.array_equal(as_bgr(NOISE[..., 0]), NOISE[..., [0, 0, 0]])


@pytest.mark.parametrize("array", [None, NOISE / 255, NOISE.transpose(2, 0, 1), NOISE[:0], NOISE[None]])
def test_other_arrays_are_refused(array):
    with pytest.raises(InputError, match="expected"):
        as_bgr(array)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.95])
def test_a_truncated_image_is_named_and_never_half_grey(suffix, kept):
    path = Path(saved(NOISE, f"cut{suffix}"))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read_image(path)


def test_a_thumbnail_or_zero_padding_hides_no_truncation_and_a_trailer_is_none():
    whole = Path(saved(NOISE, "a.jpg", comment=b"thumbnail \xff\xd9")).read_bytes()
    Path("trailer.insp").write_bytes(whole + b"the maker's data")
    assert np.array_equal(read_image("trailer.insp"), cv2.imread("a.jpg"))
    Path("cut.jpg").write_bytes(whole[:-500] + bytes(500))
    with pytest.raises(InputError, match="truncated"):
        read_image("cut.jpg")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_images_masks_and_labels_are_turned_upright_alike(suffix, orientation, turns):
    stored, exif = np.zeros((32, 48), np.uint8), Image.Exif()
    stored[:16, :16], exif[274] = 255, orientation
    path, upright = (
        saved(stored, f"a{suffix}", exif=exif, quality=100)
        if suffix == ".jpg"
        else saved(stored, f"a{suffix}", exif=exif),
        np.rot90(stored, turns),
    )
    assert np.array_equal(read_image(path)[..., 0], upright)
    assert np.array_equal(read_mask(path), upright > 0)
    assert np.array_equal(read_labels(path, CLASSES), upright)


@pytest.mark.parametrize("form", ['GPano:{0}Pixels="{1}" ', "<GPano:{0}Pixels>{1}</GPano:{0}Pixels>"])
def test_gpano_crop_tags_reach_the_frame(form):
    tags = {"FullPanoWidth": 2048, "FullPanoHeight": 1024, "CroppedAreaLeft": 0, "CroppedAreaTop": 200}
    tags |= {"CroppedAreaImageWidth": 2048, "CroppedAreaImageHeight": 400}
    segment = b"http://ns.adobe.com/xap/1.0/\0" + "".join(form.format(*tag) for tag in tags.items()).encode()
    plain = Path(saved(NOISE, "plain.jpg")).read_bytes()
    Path("tagged.jpg").write_bytes(
        plain[:2] + b"\xff\xe1" + (len(segment) + 2).to_bytes(2, "big") + segment + plain[2:]
    )
    assert open_source("tagged.jpg").first().crop == PanoCrop((2048, 1024), (0, 200), (2048, 400))
    assert open_source("plain.jpg").first().crop is None


def test_masks_as_people_save_them():
    mask = np.zeros((40, 60), bool)
    mask[27:, 11:] = True
    ones = mask.astype(np.uint8)
    red, layer = ones[..., None] * np.uint8([255, 0, 0]), np.dstack([np.full((40, 60, 3), 255, np.uint8), ones * 255])
    backwards = paletted(1 - ones, [(255, 255, 255), (0, 0, 0)])
    for image in (mask, ones, ones * 255, ones.astype(np.uint16) * 65535, red, layer, backwards):
        assert np.array_equal(read_mask(saved(image)), mask)
    assert np.array_equal(read_mask(saved(ones * 255, "a.jpg")), mask)
    assert not read_mask(saved(ones * 0)).any()


@pytest.mark.parametrize("image", [NOISE, np.dstack([NOISE * 0, NOISE[..., 0]])], ids=["photo", "black on a layer"])
def test_an_ambiguous_mask_is_refused(image):
    with pytest.raises(InputError, match="white where it masks"):
        read_mask(saved(image))


def test_labels_as_grey_palette_grey_in_colour_or_exact_colours():
    palette = np.zeros((256, 3), np.uint8)
    palette[:19] = CLASSES.colours
    for image in (IDS, IDS.astype(np.uint16), paletted(IDS, palette[::-1]), np.dstack([IDS] * 3), palette[IDS]):
        labels = read_labels(saved(image), CLASSES)
        assert labels.dtype == np.uint8
        assert np.array_equal(labels, IDS)
    palette[1, 0] += 1
    with pytest.raises(InputError, match="#{:02x}{:02x}{:02x}".format(*palette[1])):
        read_labels(saved(palette[IDS]), CLASSES)


def test_stray_ids_are_listed_with_the_way_out():
    with pytest.raises(InputError, match=r"ids 24, 26, .*0 to 18.*--ids cityscapes.*--source-ids"):
        read_labels(saved(np.array([[7, 24, 26, 255]], np.uint8)), CLASSES)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif"])
def test_an_animation_or_a_stack_of_pages_is_not_cut_to_its_first(suffix):
    path = saved(NOISE, f"a{suffix}", save_all=True, append_images=[Image.fromarray(~NOISE)])
    with pytest.raises(InputError, match="several frames"):
        read_image(path)


@pytest.mark.parametrize("format", ["TIFF", "MPO"])
def test_a_preview_is_no_second_frame(format):
    path = saved(NOISE, format=format, save_all=True, append_images=[Image.fromarray(NOISE[::2, ::2])])
    assert read_image(path).shape == NOISE.shape


def test_progressive_and_tall_pictures_read_as_in_opencv():
    tall = np.tile(NOISE, (12, 1, 1))
    for path in saved(tall, "a.jpg", progressive=True), saved(tall), saved(tall, "a.tif", compression="tiff_lzw"):
        assert np.array_equal(read_image(path), cv2.imread(path))


@pytest.mark.parametrize("pixels", [np.float32([[0.5]]), np.int32([[1 << 20]])])
def test_pixels_of_other_depths_are_refused(pixels):
    with pytest.raises(InputError, match="8 or 16 bits"):
        read_image(saved(pixels, "a.tif"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp", ".ppm"])
def test_a_corrupt_header_is_read_or_named(suffix):
    path, random, refused = Path(saved(NOISE[:8, :8], f"a{suffix}")), np.random.default_rng(0), 0
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(30):
        content = whole.copy()
        content[random.integers(60, size=3)] = random.integers(256, size=3)
        path.write_bytes(content.tobytes())
        for read in read_image, read_mask, lambda path: read_labels(path, CLASSES):
            try:
                read(path)
            except InputError as error:
                refused += 1
                assert path.name in str(error)
    assert refused


def test_written_images_read_back():
    write_image("straße/é.png", NOISE)
    assert np.array_equal(np.asarray(Image.open("straße/é.png"))[..., ::-1], NOISE)
    with pytest.raises(InputError, match=r"a\.txt"):
        write_image("a.txt", NOISE)
