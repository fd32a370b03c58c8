"""Re-simulates a trained drive: other sensors, edited traffic, obstacles and weather."""
