"""Pages are turned and pasted by Pillow, which then also says where a mark on them has gone."""

import math

import numpy as np
import pytest
from PIL import Image

from sparkvlm.images.page_text import Box
from sparkvlm.images.upright import Frame, levelled
from tests.support import picture, printed_page


@pytest.mark.parametrize("degrees", [0, 7, -10, 90, 96, 183])
def test_the_lines_come_level_and_a_box_maps_back(degrees):
    (page := printed_page((600, 800), 16)).paste("red", (100, 200, 140, 230))
    page = page.rotate(-degrees, Image.BICUBIC, True, fillcolor="white")
    frame = levelled(page)
    assert (math.degrees(frame.angle) - degrees + 90) % 180 == pytest.approx(90, abs=0.3)
    assert frame.to_source(red_box(frame.view(page))) == pytest.approx(red_box(page), abs=0.004)


def red_box(image):
    red, green, _ = np.asarray(image).transpose(2, 0, 1)
    return Box(*np.array(Image.fromarray((red > 200) & (green < 50)).getbbox()) / (image.size * 2))


def test_a_desk_is_cut_off():
    (desk := Image.new("RGB", (2400, 2000), "#5a3c28")).paste(printed_page((600, 800), 16), (1500, 300))
    frame = levelled(desk)
    assert (frame.left, frame.top, frame.width, frame.height) == pytest.approx((1500, 300, 600, 800), abs=6)


def test_a_small_receipt_is_cut_from_its_sheet_with_all_of_its_print():
    (sheet := Image.new("RGB", (2000, 2800), "white")).paste(printed_page((400, 700), 16), (200, 300))
    view = levelled(sheet).view(sheet)
    assert view.width < 700 and (np.asarray(view) < 128).sum() == (np.asarray(sheet) < 128).sum()


@pytest.mark.parametrize("image", [printed_page((600, 800), 16), picture(size=(300, 200)), Image.new("RGB", (1, 1))])
def test_a_straight_page_or_a_photo_is_left_as_it_is(image):
    assert levelled(image) == Frame.whole(image.size)
