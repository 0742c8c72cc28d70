"""Stand-ins for the native functions with which Warp's tests add nodes to a capture and ask about their order."""

import ctypes

from cudagraph_inspector.emulator import capture, work
from cudagraph_inspector.emulator.graphs import Node, with_ancestors
from cudagraph_inspector.emulator.libraries import warp_calls
from cudagraph_inspector.emulator.libraries.warp_calls import CURRENT_STREAM, native, stream_of

DEPENDENT, INDEPENDENT = 0, 1
AVAILABLE, FREED, INACCESSIBLE, ERROR, USE_AFTER_FREE = 0, 1, 2, -1, -2


def follows(later, earlier):
    return earlier in with_ancestors([later])


def free_of(allocation):
    return next((node for node in allocation.graph.nodes if node.work == work.Free(allocation.work.address)), None)


@native(failed=None)
def wp_cuda_graph_insert_alloc_node(context, nbytes):
    warp_calls.wp_alloc_device_async(context, nbytes, CURRENT_STREAM)
    return stream_of(context).frontier[0].handle


@native(failed=None)
def wp_cuda_graph_insert_free_node(context, handle):
    free = ctypes.c_uint64()
    warp_calls.wp_free_device_async(context, Node.from_handle(handle).work.address, ctypes.addressof(free))
    return free.value


@native(failed=None)
def wp_cuda_graph_insert_empty_node(context):
    capture.submit(stream_of(context), work.Work())
    return stream_of(context).frontier[0].handle


@native(failed=ERROR)
def wp_cuda_graph_node_depends_on(later, earlier):
    return DEPENDENT if follows(Node.from_handle(later), Node.from_handle(earlier)) else INDEPENDENT


@native(failed=ERROR)
def wp_cuda_graph_alloc_query(allocation_handle, handle):
    allocation, node = Node.from_handle(allocation_handle), Node.from_handle(handle)
    if not follows(node, allocation):
        return INACCESSIBLE
    if (free := free_of(allocation)) and follows(node, free):
        return FREED
    return AVAILABLE if free is None or follows(free, node) else USE_AFTER_FREE
