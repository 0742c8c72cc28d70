"""What all graphs of the process must respect: the captures in progress, and the releases that wait for them."""
