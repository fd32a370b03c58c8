"""Stands in for NuRec's gRPC server, which AlpaSim and CARLA ask for sensor data."""
