"""What every command needs: errors, console output, devices and processes."""

__version__ = "0.2.0"
