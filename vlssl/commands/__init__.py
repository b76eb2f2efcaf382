"""One module a command. Each imports its work only when it runs, so that `vlssl --help` is instant."""
