"""The process's memory and captures, the names that a graph's addresses have, and what has become of them since."""
