"""What each command does. The command line and Python are thin fronts on these."""
