"""Every kind of image file gives the same upright pixels, and a bad one is named."""

import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

import scalemil as sm
from scalemil import vision

RGB = vision.make_scenes(1, size=(96, 64)).images[0]
GREY = RGB[..., 1]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_colour_and_grey(tmp_path, suffix):
    for pixels, expected in ((RGB, RGB), (GREY, np.dstack([GREY] * 3))):
        Image.fromarray(pixels).save(path := tmp_path / f"a{suffix}")
        np.testing.assert_array_equal(vision.read_image(path), expected)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
def test_sixteen_bits_are_all_kept(tmp_path, suffix, pixels):
    deep = pixels.astype(np.uint16) * 16 + 3
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), deep[..., ::-1] if deep.ndim == 3 else deep)
    np.testing.assert_allclose(vision.read_image(path) * 65535, np.atleast_3d(deep) + 0 * RGB, atol=0.01)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_white(tmp_path, mode):
    pixels = np.zeros((4, 4, 4), np.uint8)
    pixels[:2, :, 3] = 255
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.png")
    read = vision.read_image(tmp_path / "a.png")
    assert (read[:2] == 0).all() and (read[2:] == 255).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_turns_pixels_and_boxes(tmp_path, suffix, orientation, turns):
    large = cv2.resize(RGB, (768, 512))
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(large, turns)).save(path := tmp_path / f"a{suffix}", exif=exif)
    read, upright = vision.SB()(path), vision.SB()(large)
    np.testing.assert_allclose(read.features, upright.features, atol=0.02)
    np.testing.assert_array_equal(read.boxes, upright.boxes)


def test_arrays_of_any_type_agree():
    for same in (RGB / 255, RGB.astype(np.uint16) * 257, RGB.tolist(), Image.fromarray(RGB)):
        np.testing.assert_allclose(vision.Row()(same).features, vision.Row()(RGB).features, atol=0.005)


@pytest.mark.parametrize("bad", [RGB * 1.0, np.full((4, 4), np.nan), np.zeros((3, 9, 9)), np.zeros((0, 4))])
def test_arrays_that_are_no_images(bad):
    with pytest.raises(vision.ImageError, match="The image"):
        vision.read_image(bad)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_file_cut_short_is_named(tmp_path, suffix, kept):
    Image.fromarray(RGB).save(path := tmp_path / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(vision.ImageError, match=f"cut{suffix} is damaged"):
        vision.SBN()(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("side", "error"), [(10**5, vision.ImageError), (10**4, vision.ImageError), (9000, sm.BudgetError)]
)
def test_an_oversized_image_is_refused_from_its_header(tmp_path, side, error):
    Image.fromarray(RGB).save(path := tmp_path / "vast.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with sm.config(memory="900MB"), pytest.raises(error, match=r"vast.png (has more than|needs about)"):
        vision.read_image(path)


def test_a_missing_package_is_named():
    script = "import sys; sys.modules['pywt'] = None; from scalemil.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "track", "frames", "--box", "0", "0", "9", "9"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.endswith("pip install PyWavelets\n")
