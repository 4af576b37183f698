"""The keys of configs, and their reading and checking, for the command line and for studies."""
