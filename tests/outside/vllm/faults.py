"""Faults to plant in vLLM's model runner. A link leads to a public report of the same kind."""

import dataclasses

import torch
import wrapt

RUNNER, TABLES = "vllm.v1.worker.gpu.model_runner", "vllm.v1.worker.gpu.block_table"
ATTENTION = "vllm.v1.attention.backends.triton_attn"
kept_alive = []


def after_capture(change):
    @wrapt.patch_function_wrapper(RUNNER, "GPUModelRunner.capture_model")
    def capture_model(capture, runner, args, kwargs):
        result = capture(*args, **kwargs)
        change(runner)
        return result


def first_layer(runner):
    return runner.model.model.layers[0]


def slots_go_to_a_new_tensor():
    """https://github.com/vllm-project/vllm/issues/40038"""

    @wrapt.patch_function_wrapper(TABLES, "BlockTables.compute_slot_mappings")
    def compute_slots(compute, tables, args, kwargs):
        return compute(*args, **kwargs | {"out": torch.empty_like(tables.slot_mappings)})


def padding_keeps_old_slots():
    """https://github.com/vllm-project/vllm/issues/13418"""

    @wrapt.patch_function_wrapper(TABLES, "BlockTables.compute_slot_mappings")
    def compute_slots(compute, tables, args, kwargs):
        slots = compute(*args, **kwargs | {"out": torch.empty_like(tables.slot_mappings)})
        real = int((slots[0] >= 0).sum())
        tables.slot_mappings[0, :real].copy_(slots[0, :real])
        return tables.slot_mappings[:, : slots.size(1)]


def metadata_is_cloned():
    """https://github.com/vllm-project/vllm/issues/33638"""

    @wrapt.patch_function_wrapper(ATTENTION, "TritonAttentionMetadataBuilder.build")
    def build(build, builder, args, kwargs):
        metadata = build(*args, **kwargs)
        return dataclasses.replace(metadata, seq_lens=metadata.seq_lens.clone())


def workspace_grows():
    """https://github.com/vllm-project/vllm/pull/52553"""

    def grow(runner):
        workspace = runner.attn_groups[0][0].get_metadata_builder().softmax_segm_output
        workspace.resize_(2 * len(workspace), *workspace.shape[1:])

    after_capture(grow)


def positions_are_reallocated():
    def reallocate(runner):
        kept_alive.append(runner.input_buffers.positions)
        runner.input_buffers.positions = torch.zeros_like(kept_alive[0])

    after_capture(reallocate)


def weight_is_replaced():
    """A reload assigns a new parameter, where it should copy into the old one."""

    def reload(runner):
        projection = first_layer(runner).mlp.down_proj
        projection.weight = torch.nn.Parameter(projection.weight.clone(), requires_grad=False)

    after_capture(reload)


def scale_is_set_late():
    """A scale is calibrated on the first request, after its placeholder has been captured."""

    def calibrate(runner):
        first_layer(runner).self_attn.attn.impl.scale *= 2

    after_capture(calibrate)


def attention_waits_for_the_gpu():
    @wrapt.patch_function_wrapper(ATTENTION, "TritonAttentionImpl.forward")
    def forward(forward, attention, args, kwargs):
        if (metadata := args[5]) is not None:
            metadata.max_seq_len = metadata.seq_lens.max().item()
        return forward(*args, **kwargs)
