"""The entry point of the `kgbf2` command. It imports the CLI only if no running server takes the command."""

import sys

from kgbf2.errors import Kgbf2Error
from kgbf2.web.client import forward_command


def main() -> None:
    """Run the command in `sys.argv`, in the workspace's server or else in this process."""
    try:
        exit_code = forward_command(sys.argv[1:])
    except Kgbf2Error as error:
        from kgbf2.cli.errors import exit_with_error

        exit_with_error(error, sys.argv[1:])
    except KeyboardInterrupt:
        exit_code = 130
    if exit_code is not None:
        sys.exit(exit_code)
    from kgbf2 import cli

    cli.main()


if __name__ == "__main__":
    main()
