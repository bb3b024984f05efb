"""The colour-blind-safe theme of every figure, and plotnine itself, imported on first use."""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import plotnine as p9
    from plotnine.scales.scale_discrete import scale_discrete
else:

    class _LazyPlotnine:
        """Lets a module register its plots without the second that importing plotnine takes."""

        def __getattr__(self, name):
            return getattr(import_module("plotnine"), name)

    p9 = _LazyPlotnine()

__all__ = ["p9"]

# Okabe and Ito's palette, with its faint yellow last.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, BLACK, YELLOW = "#E69F00", "#56B4E9", "#222222", "#F0E442"
GREY = "#777777"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK, YELLOW)

# matplotlib's own font, then common ones that have the Chinese, Japanese and Korean it lacks.
_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Arial Unicode MS")


def list_fonts() -> list[str]:
    """The installed fonts that figures use, in order of preference."""
    from matplotlib.font_manager import fontManager

    installed = fontManager.get_font_names()
    return [font for font in _FONTS if font in installed]


def create_theme(width: float = 7, height: float = 4.2) -> p9.theme:
    """The theme, for a figure of this size in inches."""
    return p9.theme_bw(base_size=11) + p9.theme(
        text=p9.element_text(family=[*list_fonts(), "sans-serif"]),
        figure_size=(width, min(height, 24)),
        dpi=130,
        panel_grid_minor=p9.element_blank(),
        panel_border=p9.element_rect(color="#BBBBBB"),
        strip_background=p9.element_rect(fill="#F0F0F0", color="#BBBBBB"),
        legend_key=p9.element_blank(),
        plot_title=p9.element_text(size=12, ha="left"),
    )


def create_colour_scales(count: int) -> list[scale_discrete]:
    """The colour scale, then the fill scale, for `count` groups; viridis for many."""
    if count <= len(PALETTE):
        return [p9.scale_color_manual(PALETTE), p9.scale_fill_manual(PALETTE)]
    return [p9.scale_color_cmap_d("viridis"), p9.scale_fill_cmap_d("viridis")]


def escape_label(label: object) -> str:
    """A user's label, safe to draw: matplotlib would read "$x_1$" as mathematics."""
    return str(label).replace("$", r"\$")


def escape_labels(labels: Iterable[object]) -> list[str]:
    return [escape_label(label) for label in labels]
