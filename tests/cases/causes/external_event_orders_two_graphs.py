# Right: two graphs on two streams are ordered by an external event, which one records and the other waits for.
import torch

x, y, ready = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda"), torch.cuda.Event(external=True)
producer, consumer, side = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
with torch.cuda.graph(producer):
    x += 1
    ready.record()
with torch.cuda.graph(consumer):
    ready.wait()
    y.copy_(x)
producer.replay()
with torch.cuda.stream(side):
    consumer.replay()
torch.cuda.synchronize()
print("RIGHT" if y[0] == 1 else "WRONG")
