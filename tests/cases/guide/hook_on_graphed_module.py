"""a hook on a graphed module"""

from torch import nn
from torch.cuda import make_graphed_callables

from cases.guide.helpers import number

x = number(2)
model, calls = nn.Sequential(nn.Linear(1, 4), nn.Linear(4, 1)).cuda(), []
model = make_graphed_callables(model, (x,))  # <- frozen-value
(model[1] if BAD else model).register_forward_hook(lambda *given: calls.append(1))
model(x)
right = calls == [1]
