"""The board's predictor of an unrecoverable fall."""

from waddler.board.arrays import Array


def is_toppling(imu: Array, tilt_z: float = -0.9, lookahead: float = 0.3, predict_z: float = -0.5) -> Array:
    """Whether gravity's z is above `tilt_z`, rising, and predicted to pass `predict_z` in `lookahead` s.

    `imu` is [N, 6]: gyro, then gravity. Limp-fall fires once this has held for consecutive ticks.
    """
    gyro_x, gyro_y, _, gravity_x, gravity_y, gravity_z = imu.T
    gravity_z_rate = gyro_y * gravity_x - gyro_x * gravity_y
    return (gravity_z > tilt_z) & (gravity_z_rate > 0) & (gravity_z + lookahead * gravity_z_rate > predict_z)
