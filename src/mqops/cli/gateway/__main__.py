"""Runs `mq-gateway` as `python -m mqops.cli.gateway`."""

from mqops.cli.gateway import main

main()
