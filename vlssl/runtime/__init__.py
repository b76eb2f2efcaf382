"""What every command stands on: processes, the console and errors."""

__version__ = "0.2.0"
