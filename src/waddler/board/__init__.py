"""What the robot is, and what its control daemon does on each tick."""
