"""The entry point of `python -m vlssl`."""

from vlssl.cli import main

if __name__ == "__main__":
    main()
