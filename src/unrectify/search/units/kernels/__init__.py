"""The compiled part of the search for many free inputs."""
