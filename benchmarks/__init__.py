"""The scripts that measure the figures in vlssl's documentation. README.md in this folder lists them."""
