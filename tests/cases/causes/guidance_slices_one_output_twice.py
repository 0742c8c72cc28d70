# says: noise kept
# Both passes of guidance use one graph, and the first prediction is only a slice of its output (TensorRT-LLM#16095).
import sys

import torch

FIXED = "fixed" in sys.argv


class Runner:
    graphs = {}

    def __call__(self, text):
        if text.shape not in self.graphs:
            static, graph = text.clone(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                outputs = (static * 2,)  # <-
            self.graphs[text.shape] = static, graph, outputs
        static, graph, outputs = self.graphs[text.shape]
        static.copy_(text)
        graph.replay()  # <-
        return outputs


transformer, prompt, negative = Runner(), torch.ones(1, 8, device="cuda"), torch.zeros(1, 8, device="cuda")
noise = transformer(prompt)[0][:, :4]
if FIXED:
    noise = noise.clone()
negative_noise = transformer(negative)[0][:, :4]  # <-
guided = negative_noise + 3 * (noise - negative_noise)  # <-
print("RIGHT" if guided[0, 0] == 6 else "WRONG")
