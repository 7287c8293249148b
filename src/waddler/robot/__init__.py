"""Links to a real or simulated robot, and the commands built on them."""
