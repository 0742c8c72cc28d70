"""eager calls reassign an attribute that holds an intermediate value"""

import torch


class Policy:
    def log_prob(self, x):
        self.mean = x * 2
        return -(x - self.mean).square()


policy, x = Policy(), torch.ones(4).cuda()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = policy.log_prob(x)  # <- rebound-variable policy.mean mul
for step in range(3):
    policy.log_prob(torch.zeros(2).cuda())
    print(policy.mean.tolist())
    x.fill_(step)
    graph.replay()
    print(y.tolist(), policy.mean.tolist() if BAD else None)
