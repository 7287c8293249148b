"""Unbounded uneven terrain of steps, grids and slopes, different in each environment.

The simulation holds only four tiles of it. They meet at the corner of cells that is nearest to the feet.
"""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

TILE_HALF_WIDTH, TILE_HALF_HEIGHT = 0.15, 0.05
"""In m."""
RENDER_BLOCK_WIDTH = 0.15
"""The renderer draws the terrain as square blocks of this width, m."""
_RENDER_BLOCKS_PER_SIDE = 10
QUADRANTS = ((-1, -1), (-1, 1), (1, -1), (1, 1))


class Terrain(NamedTuple):
    """Square cells. Along x they repeat four segments: level, ascending, level and descending."""

    cell: float = 1.0
    """The width of a cell, m. At least 0.15."""
    rise: float = 0.0
    """The height gained per ascending cell, m. A negative value descends first."""
    climb: float = 1.0
    """The number of cells in an ascending or descending segment."""
    pause: float = 1.0
    """The number of cells in a level segment."""
    smooth: float = 0.0
    """1 for a slope, 0 for steps."""
    bumps: float = 0.0
    """The largest random height offset of a cell, m."""
    x: float = 0.5
    """The position of the world's origin on the terrain, in cells. The height there is 0."""
    y: float = 0.5


def get_terrain_column(terrains: Tensor, field: str) -> Tensor:
    """A writable view of one field of `Terrain` in a (num_envs, 8) tensor."""
    return terrains[:, Terrain._fields.index(field)]


class Ground:
    """A `Terrain` for each environment. Positions are (num_envs, points, 2), in the world frame."""

    state_keys: ClassVar[tuple[str, ...]] = ("_fields", "_origin_height")
    renamed_state_keys: ClassVar[dict[str, str | None]] = {"_origin_height": "_base"}

    def __init__(self, num_envs: int) -> None:
        self._fields = torch.tensor([Terrain()] * num_envs).T[..., None].clone()
        self._origin_height = torch.zeros(num_envs, 1)
        self._quadrants = torch.tensor(QUADRANTS, dtype=torch.float32)

    def lay(self, env_mask: Tensor, terrains: Tensor) -> None:
        """Assign the selected environments their rows of `terrains`, whose columns are those of `Terrain`."""
        self._fields[..., 0] = torch.where(env_mask, terrains.T, self._fields[..., 0])
        self._origin_height += self.compute_surface(self._origin_height.new_zeros(len(env_mask), 1, 2))[0]

    def get_terrains(self) -> list[Terrain]:
        return [Terrain(*row) for row in self._fields[..., 0].T.tolist()]

    def compute_surface(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The height in m, and the gradient along x."""
        cell, rise, climb, pause, smooth, bumps, origin_x, origin_y = self._fields
        x = positions[..., 0] / cell + origin_x
        column = x.floor()
        row = (positions[..., 1] / cell + origin_y).floor()
        ascent_index = column % (2 * (climb + pause)) - pause
        descent_index = ascent_index - pause - climb
        level = torch.minimum(ascent_index.relu(), climb) - descent_index.relu()
        is_ascending = (ascent_index >= 0) & (ascent_index < climb)
        gradient = smooth * (is_ascending.float() - (descent_index >= 0).float())
        cell_hash = (column * (0.618 + 0.271 * column) + row * (0.755 + 0.383 * column)) % 1
        height = rise * (level + gradient * (x - column)) + bumps * (2 * cell_hash - 1)
        return height - self._origin_height, gradient * rise / cell

    def compute_tile_poses(self, feet_midpoint: Tensor) -> tuple[Tensor, Tensor]:
        """The positions and quaternions of the four tiles."""
        cell, *_, bumps, _, _ = self._fields
        origin = self._fields[Terrain._fields.index("x") :, :, 0].T
        cells = feet_midpoint / cell + origin
        corner = ((cells.round() - cells) * cell).clamp(-TILE_HALF_WIDTH, TILE_HALF_WIDTH)
        corner[:, 1:].masked_fill_(bumps == 0, TILE_HALF_WIDTH)  # a seam without a step would catch a foot
        return self.compute_block_poses((feet_midpoint + corner)[:, None], self._quadrants, TILE_HALF_WIDTH)

    def compute_block_poses(
        self, corners: Tensor, quadrants: Tensor, half_width: float
    ) -> tuple[Tensor, Tensor]:
        """The poses of boxes that extend from `corners` into `quadrants`, flush with the surface."""
        height, gradient = self.compute_surface(corners + 1e-3 * quadrants)
        angle = gradient.atan()
        cos, sin = angle.cos(), angle.sin()
        offset = half_width * quadrants
        x = corners[..., 0] + offset[..., 0] * cos + TILE_HALF_HEIGHT * sin
        z = height - 1e-3 * quadrants[..., 0] * gradient + offset[..., 0] * sin - TILE_HALF_HEIGHT * cos
        positions = torch.stack([x, corners[..., 1] + offset[..., 1], z], 2)
        return positions, torch.stack([(angle / 2).cos(), 0 * angle, -(angle / 2).sin(), 0 * angle], 2)


def compute_render_blocks(terrain: Terrain, position: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The height at an (x, y) `position`, and the positions and quaternions of the blocks around it."""
    ground = Ground(1)
    ground.lay(torch.ones(1, dtype=torch.bool), torch.tensor([terrain]))
    center = torch.tensor(position, dtype=torch.float32)
    origin = terrain.cell * torch.tensor([terrain.x, terrain.y])
    offsets = torch.arange(-_RENDER_BLOCKS_PER_SIDE, _RENDER_BLOCKS_PER_SIDE)
    indices = ((center + origin) / RENDER_BLOCK_WIDTH).round() + torch.cartesian_prod(offsets, offsets)
    corners = indices * RENDER_BLOCK_WIDTH - origin
    positions, quats = ground.compute_block_poses(corners[None], torch.ones(2), RENDER_BLOCK_WIDTH / 2)
    height = float(ground.compute_surface(center[None, None])[0])
    return height, positions[0].double().numpy(), quats[0].double().numpy()
