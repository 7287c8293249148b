"""Connections to a robot: robotd's socket, ssh, RemoteIo and the servo bus."""
