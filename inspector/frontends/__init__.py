"""The ways in: the Python API (`api`), the notebook magics (`magic`), the command line (`cli`) and pytest."""
