"""A page of thumbnails, in captioned rows."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

# In pixels.
THUMBNAIL_SIDE = 112
_GAP = 6
_CAPTION_HEIGHT = 22
_FONT_SIZE = 14

_LONGEST_CAPTION = 200  # characters
_BACKGROUND = "#dddddd"  # grey, so that both white and black images stand out


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """DejaVu if the system has it, since Pillow's built-in font has no accents."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", _FONT_SIZE)
    except OSError:
        return ImageFont.load_default(_FONT_SIZE)


def _thumbnail(image: Image.Image) -> Image.Image:
    """The image, shrunk or enlarged so that its longer side fills a cell."""
    scale = THUMBNAIL_SIDE / max(image.size)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def contact_sheet(rows: Sequence[tuple[str, Sequence[Image.Image]]], columns: int) -> Image.Image:
    """Draw each row's caption above its images. A row has at most `columns` images."""
    row_height = _CAPTION_HEIGHT + THUMBNAIL_SIDE + _GAP
    column_width = THUMBNAIL_SIDE + _GAP
    sheet = Image.new("RGB", (_GAP + columns * column_width, _GAP + len(rows) * row_height), _BACKGROUND)
    pen, font = ImageDraw.Draw(sheet), _font()
    for row, (caption, images) in enumerate(rows):
        top = _GAP + row * row_height
        pen.text((_GAP, top + 2), caption[:_LONGEST_CAPTION], fill="black", font=font)
        for column, thumbnail in enumerate(map(_thumbnail, images)):
            x = _GAP + column * column_width + (THUMBNAIL_SIDE - thumbnail.width) // 2
            y = top + _CAPTION_HEIGHT + (THUMBNAIL_SIDE - thumbnail.height) // 2
            sheet.paste(thumbnail, (x, y))
    return sheet
