"""The ellipsoid bound, which reaches the semidefinite bound LipSDP without a solver."""
