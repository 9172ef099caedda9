"""The position of each blob's pixels in the image, independent of the image's size."""

from dataclasses import dataclass

from segaware.graph.layer_geometry import (
    GridAxis,
    compute_axis_transform,
    get_crop_offset,
)
from segaware.graph.traits import Layer, SpatialRule, get_spatial_rule

_IDENTITY_AXES = (GridAxis(), GridAxis())


@dataclass(frozen=True)
class Grid:
    """The pixel grid of `blob`, and of every later blob that preserves it.

    `axes` gives its position on `parent`. Without `axes` it is stretched over `parent`, corner to
    corner. Without `parent` it is the image's grid.
    """

    blob: str
    parent: Grid | None = None
    axes: tuple[GridAxis, ...] = ()

    @property
    def frame(self) -> Grid:
        """The grid in whose pixels `placement` is measured."""
        return self.parent if self.parent and self.axes else self

    @property
    def placement(self) -> tuple[GridAxis, ...]:
        return self.axes or _IDENTITY_AXES


class NetGeometry:
    """Propagates grids from the blob `image` through layers that are added in order."""

    def __init__(self, image: str) -> None:
        self._image = Grid(image)
        self._grids = {image: self._image}

    def get_grid(self, blob: str) -> Grid:
        """A blob that is not computed from the image, such as a depth map, is stretched over it."""
        return self._grids.get(blob) or Grid(blob, self._image)

    def add_layer(self, layer: Layer) -> None:
        for top in layer.top:
            if layer.bottom and top not in layer.bottom and top != self._image.blob:
                grid = self._compute_top_grid(layer, top)
                # Layers of two phases may produce one blob on different grids.
                is_consistent = self._grids.get(top, grid) == grid
                self._grids[top] = grid if is_consistent else Grid(top, self._image)

    def _compute_top_grid(self, layer: Layer, top: str) -> Grid:
        rule, bottoms = get_spatial_rule(layer), list(map(self.get_grid, layer.bottom))
        source, param = bottoms[0], layer.interp_param
        if rule is SpatialRule.POINTWISE:
            return next((grid for grid in bottoms if grid.frame == self._image), source)
        is_interpolation = rule is SpatialRule.INTERPOLATION
        if rule is SpatialRule.UNPOOLING or (is_interpolation and len(bottoms) == 2):
            return bottoms[-1]
        if is_interpolation and param.height:
            # The source's grid may be much coarser than the top's, so prefer its frame.
            covers_frame = all(abs(axis.offset) < axis.stride for axis in source.placement)
            return Grid(top, source.frame if covers_frame else source)
        y, x = (compute_axis_transform(layer, axis) for axis in (0, 1))
        # The stride of a shrink that aligns the corners depends on the input's size.
        aligns_corners = is_interpolation and param.mode == param.BILINEAR and param.align_corners
        is_stretched = aligns_corners and param.shrink_factor > 1
        if y is None or x is None or is_stretched:
            return Grid(top, source)
        if (y.grid, x.grid) == _IDENTITY_AXES and not (
            rule is SpatialRule.CROP or is_interpolation
        ):
            return source
        axes = tuple(map(GridAxis.compose_with, source.placement, (y.grid, x.grid), strict=True))
        grid = Grid(top, source.frame, axes)
        crops_both_axes = rule is SpatialRule.CROP and get_crop_offset(layer, 0) is not None
        return bottoms[1] if crops_both_axes and _is_coincident(grid, bottoms[1]) else grid


def _is_coincident(grid: Grid, other: Grid) -> bool:
    return grid.frame == other.frame and all(
        (axis.offset, axis.stride) == (other_axis.offset, other_axis.stride)
        for axis, other_axis in zip(grid.placement, other.placement, strict=True)
    )
