"""The numerical core of bf2, for CPU and GPU. It imports only torch and numpy."""
