"""Starting or joining Ray, and a parallel map."""
