"""graphed callables out of order"""

from torch.cuda import make_graphed_callables

from cases.guide.helpers import number

inputs = [number(value, requires_grad=True) for value in (1, 2)]
first, second = make_graphed_callables((lambda t: t * t + 2 * t,) * 2, tuple((each,) for each in inputs))
losses = [first(inputs[0]), second(inputs[1])]
for i in (0, 1) if BAD else (1, 0):
    losses[i].backward()
right = [each.grad.item() for each in inputs] == [4, 6]  # <- pool-overwrite
