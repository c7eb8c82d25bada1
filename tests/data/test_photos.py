import numpy as np
import pytest
from PIL import Image

from nesy.data.embedding.photos import UnreadableError, content_of, decoded

GREY = np.kron([[0, 60, 120], [180, 220, 255]], np.ones((16, 16))).astype(np.uint8)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(GREY)), {"exif": exif}


def see_through():
    """Its white square is black, and transparent."""
    shade, alpha = np.where(GREY == 255, 0, GREY), np.where(GREY == 255, 0, 255)
    return Image.fromarray(np.dstack([shade, shade, shade, alpha]).astype(np.uint8))


SAME_PICTURE = {
    "grey.png": lambda: (Image.fromarray(GREY), {}),
    "deep.png": lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "deep.pgm": lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "float.tif": lambda: (Image.fromarray(GREY.astype(np.float32) / 255), {}),
    "palette.gif": lambda: (Image.fromarray(GREY).convert("P"), {}),
    "keyed.png": lambda: (Image.fromarray(GREY % 255 + (GREY == 255)), {"transparency": 1}),
    "rgba.png": lambda: (see_through(), {}),
    "la.png": lambda: (see_through().convert("LA"), {}),
    "cmyk.jpg": lambda: (Image.fromarray(GREY).convert("CMYK"), {}),
    "turned.jpg": turned,
    "turned.png": turned,
}


@pytest.mark.parametrize("name", SAME_PICTURE)
def test_every_kind_of_file_gives_what_a_viewer_shows(tmp_path, name):
    image, options = SAME_PICTURE[name]()
    image.save(tmp_path / name, **options)
    shown = np.asarray(decoded(tmp_path / name), int)
    assert shown.shape == (*GREY.shape, 3)
    assert abs(shown - GREY[..., None]).max() <= 2


def test_a_sliver_is_not_left_to_be_scaled_up():
    assert decoded(Image.new("P", (20_000, 2))).size == (64, 2)


def test_unreadable_files_say_why(tmp_path, write, monkeypatch):
    Image.fromarray(GREY).save(whole := tmp_path / "whole.bmp")
    Image.fromarray(GREY).save(tmp_path / "program.eps")
    for path, reason in [
        (write("cut.bmp", whole.read_bytes()[:-300]), "truncated"),
        (write("page.jpg", "<html>"), "no image format"),
        (tmp_path / "program.eps", "no image format"),
        (3, "it is int"),
    ]:
        with pytest.raises(UnreadableError, match=reason):
            decoded(path)
    with pytest.raises(UnreadableError, match="folder"):
        content_of(tmp_path)
    monkeypatch.setattr("nesy.data.embedding.photos.MOST_PIXELS", 100)
    with pytest.raises(UnreadableError, match="past the limit of 100;"):
        decoded(whole)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(UnreadableError, match="exceeds limit"):
        decoded(whole)
