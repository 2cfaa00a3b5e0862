"""What the cluster tests share. lab.py explains the fixtures."""
