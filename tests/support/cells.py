"""Pieces of cells that several tests put together."""

FORK, JOIN = "toy.wait(side, cgi.stream())\n", "\ntoy.wait(cgi.stream(), side)"
ALLOCATE = "t = check(cuda.cuMemAllocAsync(1024, cgi.stream()))\n"
FREE = "\ncheck(cuda.cuMemFreeAsync(t, cgi.stream()))"
