"""`python -m nesy`."""

from nesy.cli.commands import main

main()
