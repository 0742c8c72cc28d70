"""All the processes of one `run`: following them, what they leave for each other, and their one verdict."""
